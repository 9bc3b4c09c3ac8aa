// The calls behind _cuda.py.

#include "client/python/src/arguments.h"

namespace tensorbroker::python {

CudaPointer PointerOf(const Tensor& tensor) {
  return Blocking([&] { return GetCudaPointer(tensor, ModeOf(tensor)); });
}

CudaStream ToStream(nb::handle stream) {
  nb::object handle = nb::borrow(stream);
  for (const char* field : {"cuda_stream", "ptr"}) {
    if (nb::hasattr(stream, field)) handle = stream.attr(field);
  }
  uint64_t number = 0;
  if (!stream.is_none() && !nb::try_cast(handle, number))
    RaiseBadArgument("stream", "None, a CUDA stream or its handle", stream);
  return reinterpret_cast<CudaStream>(number);  // NOLINT(performance-no-int-to-ptr)
}

void BindCuda(nb::module_& module) {
  module.def("cuda_pointer", [](const PyTensor& tensor) {
    const CudaPointer pointer = PointerOf(tensor.get());
    return std::pair(reinterpret_cast<uintptr_t>(pointer.data), pointer.device);
  });
  // None for a tensor that the CPU can map.
  module.def("gpu_of", [](const PyTensor& tensor) -> std::optional<int> {
    const bool wrapped = tensor.get().kind() == StorageKind::kDeviceHandle;
    if (!wrapped && !IsOnGpu(tensor.get())) return std::nullopt;
    return PointerOf(tensor.get()).device;
  });
  module.def("upload", [](const PyTensor& to, const PyTensor& bytes) {
    const TensorMapping from = OrRaise(bytes.get().Map(MapMode::kRead));
    Blocking([&, target = to.get()] { return target.CopyFrom(from.data(), from.size()); });
  });
}

}  // namespace tensorbroker::python
