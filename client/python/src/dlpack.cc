// Export by DLPack. A capsule owns a mapping and no Python object, so any thread may delete it.

#include <dlpack/dlpack.h>

#include <array>
#include <memory>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "client/python/src/binding.h"

namespace tensorbroker::python {
namespace {

// DLPack 1.1's ABI, which Debian 12's header (0.6) predates.
struct VersionedTensor {
  uint32_t major = 1;
  uint32_t minor = 1;
  void* manager_ctx = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  uint64_t flags = 0;
  DLTensor dl_tensor = {};
};
constexpr uint64_t kReadOnlyFlag = 1 << 0;
constexpr uint64_t kCopiedFlag = 1 << 1;
constexpr uint8_t kBoolCode = 6;
constexpr uint8_t kFloat8E4M3Code = 10;
constexpr uint8_t kFloat8E5M2Code = 12;

uint8_t TypeCode(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return kBoolCode;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kInt32:
    case DType::kInt64:
      return kDLInt;
    case DType::kUint8:
    case DType::kUint16:
    case DType::kUint32:
    case DType::kUint64:
      return kDLUInt;
    case DType::kFloat16:
    case DType::kFloat32:
    case DType::kFloat64:
      return kDLFloat;
    case DType::kBfloat16:
      return kDLBfloat;
    case DType::kComplex64:
    case DType::kComplex128:
      return kDLComplex;
    case DType::kFloat8E4M3:
      return kFloat8E4M3Code;
    case DType::kFloat8E5M2:
      return kFloat8E5M2Code;
    default:
      Raise(PyExc_BufferError,
            absl::StrCat("DLPack has no ", std::string(DTypeName(dtype)), " packed by rows; ",
                         "use dequantize() for the values, or raw() for the bytes"));
  }
}

template <typename Managed>
struct DlpackExport {
  static constexpr bool kVersioned = std::is_same_v<Managed, VersionedTensor>;
  static constexpr const char* kName = kVersioned ? "dltensor_versioned" : "dltensor";

  static void Delete(Managed* self) { delete static_cast<DlpackExport*>(self->manager_ctx); }

  // A consumer renames the capsule when it takes the tensor over.
  static void DeleteUnconsumed(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName) == 0) return;
    Delete(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName)));
  }

  static py::capsule Make(const Tensor& tensor, uint64_t flags) {
    const DLDataType dtype = {TypeCode(tensor.dtype()),
                              static_cast<uint8_t>(BitsOf(tensor.dtype())), 1};
    auto self = std::make_unique<DlpackExport>();
    self->mapping = MapForArray(tensor);
    const int item_size = dtype.bits / 8;
    for (size_t axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t stride = tensor.strides()[axis];
      if (stride % item_size != 0 && tensor.shape()[axis] > 1) {
        Raise(PyExc_BufferError,
              absl::StrCat("DLPack cannot step ", stride, " bytes between elements of ", item_size,
                           "; use numpy.asarray(), or a clone()"));
      }
      self->shape[axis] = tensor.shape()[axis];
      self->strides[axis] = stride / item_size;
    }
    // The offset is in `data`, since some versions of torch ignore byte_offset.
    self->managed.dl_tensor = {self->mapping.data(),
                               {kDLCPU, 0},
                               static_cast<int>(tensor.rank()),
                               dtype,
                               self->shape.data(),
                               self->strides.data(),
                               0};
    self->managed.manager_ctx = self.get();
    self->managed.deleter = Delete;
    if constexpr (kVersioned) self->managed.flags = flags;
    return py::capsule(&self.release()->managed, kName, DeleteUnconsumed);
  }

  Managed managed = {};
  TensorMapping mapping;
  std::array<int64_t, kMaxRank> shape = {};
  std::array<int64_t, kMaxRank> strides = {};
};

Tensor PrivateCopy(const Tensor& tensor) {
  Tensor copy = OrRaise(Tensor::CreateLocal(
      {.dtype = tensor.dtype(), .shape = {tensor.shape().begin(), tensor.shape().end()}}));
  Blocking([&] { return copy.CopyFrom(tensor); });
  return copy;
}

}  // namespace

std::pair<int, int> DlpackDevice(const py::object& /*self*/) { return {kDLCPU, 0}; }

py::capsule ToDlpack(const py::object& self, const py::object& stream,
                     const std::optional<std::pair<int, int>>& max_version,
                     const std::optional<std::pair<int, int>>& device, std::optional<bool> copy) {
  if (!stream.is_none() || (device && *device != DlpackDevice(self))) {
    Raise(PyExc_BufferError, "the tensor is exported for the CPU only, which has no streams");
  }
  const bool copied = copy.value_or(false);
  const Tensor tensor = copied ? PrivateCopy(ArraySource(self)) : ArraySource(self);
  // The old capsule cannot say read-only, but refusing it would shut out NumPy before 2.1, which
  // takes every capsule as read-only anyway.
  if (!max_version || max_version->first < 1) return DlpackExport<DLManagedTensor>::Make(tensor, 0);
  return DlpackExport<VersionedTensor>::Make(
      tensor, (tensor.writable() ? 0 : kReadOnlyFlag) | (copied ? kCopiedFlag : 0));
}

}  // namespace tensorbroker::python
