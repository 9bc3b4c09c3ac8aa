// ClTensor: a wrapped tensor whose map function asks a ClMemory.

#include <string>

#include "client/opencl/memory.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker {
namespace {

using internal::ClMemory;
using internal::ClQueue;

// The holder's deleter proves its type. Parameters would not: anybody can set those.
std::shared_ptr<ClMemory> MemoryOf(const Tensor& tensor) {
  std::shared_ptr<void> holder = tensor.holder();
  if (std::get_deleter<std::default_delete<ClMemory>>(holder) == nullptr) return nullptr;
  return std::static_pointer_cast<ClMemory>(std::move(holder));
}

absl::StatusOr<Tensor> TensorOn(LayoutSpec layout, const std::shared_ptr<ClMemory>& memory,
                                bool read_only, const ClQueue& queue, bool blocking) {
  const internal::ClBuffer& buffer = memory->buffer();
  ExternalMemory external = {
      .size = buffer.size,
      .holder = memory,
      .read_only = read_only,
      .map = [memory, queue, blocking](MapMode mode) { return memory->Map(mode, queue, blocking); },
      .kind = StorageKind::kDeviceHandle,
      .parameters = {{"cl_context", static_cast<void*>(queue.context)},
                     {"cl_mem", static_cast<void*>(buffer.mem.get())},
                     {"cl_import", std::string(ClImportPathName(buffer.path))}}};
  TB_ASSIGN_OR_RETURN(const TensorSet set,
                      TensorSet::Wrap(std::move(layout), {std::move(external)}));
  return set.tensor();
}

// The same tensor, mapped in another way.
absl::StatusOr<Tensor> WithMapOptions(const ClTensor& tensor, const ClMapOptions& options) {
  TB_RETURN_IF_ERROR(ClTensor::TypeCheck(tensor));
  const std::shared_ptr<ClMemory> memory = MemoryOf(tensor);
  TB_ASSIGN_OR_RETURN(const ClQueue queue,
                      ClQueue::Retain(options.queue != nullptr ? options.queue : tensor.queue()));
  if (queue.context != memory->queue().context) {
    return absl::InvalidArgumentError("the queue is of another OpenCL context than the tensor");
  }
  return TensorOn(tensor.layout().spec(), memory, !tensor.writable(), queue, options.blocking);
}

}  // namespace

absl::StatusOr<ClTensor> internal::MakeClTensor(LayoutSpec layout, std::unique_ptr<ClMemory> memory,
                                                bool read_only) {
  const std::shared_ptr<ClMemory> shared(memory.release(), std::default_delete<ClMemory>());
  TB_ASSIGN_OR_RETURN(const Tensor tensor, TensorOn(std::move(layout), shared, read_only,
                                                    shared->queue(), /*blocking=*/true));
  return tensor.As<ClTensor>();
}

std::string_view ClImportPathName(ClImportPath path) {
  static constexpr std::string_view kNames[] = {"none", "external_memory", "arm_import",
                                                "host_pointer"};
  const auto index = static_cast<size_t>(path);
  return kNames[index < std::size(kNames) ? index : 0];
}

absl::Status ClTensor::TypeCheck(const Tensor& tensor) {
  if (MemoryOf(tensor) != nullptr) return absl::OkStatus();
  if (!tensor) return absl::FailedPreconditionError("the tensor is an empty handle");
  return absl::InvalidArgumentError(
      absl::StrFormat("the tensor is in %s memory, not in a cl_mem; use ClImporter::Import",
                      std::string(StorageKindName(tensor.kind()))));
}

cl_mem ClTensor::get() const {
  const std::shared_ptr<ClMemory> memory = MemoryOf(*this);
  return memory ? memory->buffer().mem.get() : nullptr;
}

cl_command_queue ClTensor::queue() const {
  const std::shared_ptr<ClMemory> memory = MemoryOf(*this);
  return memory ? memory->queue().get() : nullptr;
}

ClImportPath ClTensor::import_path() const {
  const std::shared_ptr<ClMemory> memory = MemoryOf(*this);
  return memory ? memory->buffer().path : ClImportPath::kNone;
}

absl::StatusOr<TensorMapping> ClTensor::Map(MapMode mode, const ClMapOptions& options) const {
  TB_ASSIGN_OR_RETURN(const Tensor tensor, WithMapOptions(*this, options));
  return tensor.Map(mode);
}

absl::Status ClTensor::Clear(cl_command_queue queue) const {
  if (queue == nullptr) queue = this->queue();
  TB_ASSIGN_OR_RETURN(const Tensor tensor, WithMapOptions(*this, {.queue = queue}));
  TB_RETURN_IF_ERROR(tensor.Clear());
  return TB_CL(clFinish, queue);
}

absl::Status ClTensor::Finish() {
  TB_RETURN_IF_ERROR(TypeCheck(*this));
  return MemoryOf(std::exchange(*this, {}))->Finish();
}

}  // namespace tensorbroker
