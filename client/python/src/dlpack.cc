// DLPack's capsules. A capsule owns a mapping and no Python object, so any thread may delete it.

#include "tensorbroker/dlpack.h"

#include <string>
#include <type_traits>

#include "client/python/src/binding.h"

namespace tensorbroker::python {
namespace {

constexpr int kDlpackCpu = 1;
constexpr int kDlpackCuda = 2;

template <typename Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

// A consumer renames the capsule when it takes the tensor over.
template <typename Managed>
void DeleteUnconsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) == 0) return;
  DeleteDlpack(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>)));
}

template <typename Managed>
nb::capsule ToCapsule(Managed* exported) {
  PyObject* const capsule =
      PyCapsule_New(exported, kCapsuleName<Managed>, DeleteUnconsumed<Managed>);
  if (capsule != nullptr) return nb::steal<nb::capsule>(capsule);
  DeleteDlpack(exported);
  throw nb::python_error();
}

template <typename Managed>
PyTensor Consume(PyObject* capsule, absl::StatusOr<Tensor> (*import)(Managed*), const char* used) {
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>));
  if (managed == nullptr) throw nb::python_error();
  Tensor tensor = OrRaise(import(managed));
  PyCapsule_SetName(capsule, used);
  return {std::move(tensor), nb::none()};
}

// The protocol asks for a BufferError. It has the library's cause, and a cure in Python's words.
void RequireDlpack(const Tensor& tensor) {
  const absl::Status status = CheckDlpack(tensor);
  if (status.ok()) return;
  const char* cure = "use numpy.asarray(), or a clone()";
  if (BitsOf(tensor.dtype()) < 8) {
    cure = "use dequantize() for the values, or raw() for the bytes";
  } else if (tensor.is_tiled()) {
    cure = "use raw() for its bytes";
  }
  const std::string message(status.message());
  Raise(PyExc_BufferError, message.substr(0, message.find(';')) + "; " + cure);
}

Tensor PrivateCopy(const Tensor& tensor) {
  Tensor copy = OrRaise(Tensor::CreateLocal(
      {.dtype = tensor.dtype(), .shape = {tensor.shape().begin(), tensor.shape().end()}}));
  Blocking([&] { return copy.CopyFrom(tensor); });
  return copy;
}

}  // namespace

PyTensor FromDlpack(nb::handle capsule) {
  return PyCapsule_IsValid(capsule.ptr(), kCapsuleName<DLManagedTensor>) != 0
             ? Consume(capsule.ptr(), ImportLegacyDlpack, "used_dltensor")
             : Consume(capsule.ptr(), ImportDlpack, "used_dltensor_versioned");
}

std::pair<int, int> DlpackDevice(const nb::object& self) {
  const bool on_gpu = nb::isinstance<PyTensor>(self)
                          ? IsOnGpu(nb::cast<const PyTensor&>(self).value)
                          : IsOnGpu(nb::cast<const PySet&>(self).value);
  return on_gpu ? std::pair(kDlpackCuda, PointerOf(ArraySource(self)).device)
                : std::pair(kDlpackCpu, 0);
}

nb::capsule ToDlpack(const nb::object& self, const nb::object& stream,
                     const std::optional<std::pair<int, int>>& max_version,
                     const std::optional<std::pair<int, int>>& device, std::optional<Flag> copy) {
  Tensor tensor = ArraySource(self);
  const int type = device ? device->first : IsOnGpu(tensor) ? kDlpackCuda : kDlpackCpu;
  DlpackOptions options = {.keep_for_array = true, .on_gpu = type == kDlpackCuda};
  if (options.on_gpu) {
    if (device && device->second != PointerOf(tensor).device)
      Raise(PyExc_BufferError, "the tensor is on another GPU");
    if (copy.value_or(Flag()))
      Raise(PyExc_BufferError,
            "for a copy on the GPU, copy what from_dlpack gives, as with clone()");
    // With -1, the consumer waits for its own work.
    options.stream = stream.equal(nb::int_(-1)) ? std::nullopt : std::optional(ToStream(stream));
    // A thread's own default stream has no handle, and the legacy one waits for it.
    if (stream.equal(nb::int_(2))) options.stream = CudaStream{};
  } else if (!stream.is_none() || (device && *device != std::pair(kDlpackCpu, 0))) {
    Raise(PyExc_BufferError,
          "the tensor is exported for the CPU, which has no streams, or for CUDA");
  } else if (IsOnGpu(tensor) ? copy.value_or(Flag{true}) : copy.value_or(Flag())) {
    options.is_copy = true;
    tensor = PrivateCopy(tensor);
  } else if (copy && !tensor.writable() && !tensor.memory().empty() && tensor.memory() != "shm") {
    Raise(PyExc_BufferError,
          "a device's read-only memory goes through DLPack only as a copy; leave out copy=False, "
          "or use numpy.asarray()");
  }
  RequireDlpack(tensor);
  const auto to_capsule = [&](auto export_as) {
    const auto call = [&] { return export_as(tensor, options); };
    // Copy-on-write may ask the daemon, and CUDA its driver.
    return ToCapsule(tensor.writable() && !options.on_gpu ? Mapped(tensor, call) : Blocking(call));
  };
  return !max_version || max_version->first < 1 ? to_capsule(ExportLegacyDlpack)
                                                : to_capsule(ExportDlpack);
}

}  // namespace tensorbroker::python
