#include "client/src/tensor/device_memory.h"

#include <utility>

#include "client/src/tensor/rows.h"
#include "client/src/tensor/storage.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {
namespace {

// Each costs a call to the driver. Past this many, the bytes between them are rewritten too.
constexpr int64_t kMostRuns = 4096;

// Some bytes of one buffer.
struct Extent {
  TensorSet set;
  size_t buffer = 0;
  uint64_t offset = 0;
};

Extent ExtentOf(const Tensor& tensor) {
  TensorSet set = tensor.set();
  const size_t buffer = &tensor.buffer() - set.layout().buffers().data();
  return {std::move(set), buffer, tensor.offset()};
}

absl::Status Transfer(const Extent& from, const Extent& to, uint64_t size) {
  if (size == 0) return absl::OkStatus();
  TB_ASSIGN_OR_RETURN(const DeviceMemory* const source, from.set.storage()->Device(from.buffer));
  TB_ASSIGN_OR_RETURN(const DeviceMemory* const target, to.set.storage()->Device(to.buffer));
  if (source == nullptr) {
    TB_ASSIGN_OR_RETURN(Mapping bytes, from.set.MapBuffer(from.buffer, MapMode::kRead));
    TB_RETURN_IF_ERROR(target->Write(to.offset, {bytes.data() + from.offset, size}));
    return bytes.Unmap();
  }
  if (target == nullptr) {
    TB_ASSIGN_OR_RETURN(Mapping bytes, to.set.MapBuffer(to.buffer, MapMode::kReadWrite));
    TB_RETURN_IF_ERROR(source->Read(from.offset, {bytes.data() + to.offset, size}));
    return bytes.Unmap();
  }
  absl::Status direct = target->CopyFrom(to.offset, *source, from.offset, size);
  if (!absl::IsUnimplemented(direct)) return direct;
  TB_ASSIGN_OR_RETURN(const TensorSet between,
                      TensorSet::CreateLocal({.buffers = {{.size = size}}}));
  TB_RETURN_IF_ERROR(Transfer(from, {between}, size));
  return Transfer({between}, to, size);
}

uint64_t SpanOf(const Tensor& tensor) {
  return SpannedBytes(tensor.dtype(), tensor.shape(), tensor.strides());
}

// Empty host memory with the tensor's type and shape, and these strides.
absl::StatusOr<Tensor> HostLike(const Tensor& tensor, DimSpan strides) {
  return Tensor::CreateLocal({.dtype = tensor.dtype(),
                              .shape = {tensor.shape().begin(), tensor.shape().end()},
                              .strides = {strides.begin(), strides.end()}});
}

// All that it spans, on the host.
absl::StatusOr<Tensor> Download(const Tensor& tensor) {
  TB_ASSIGN_OR_RETURN(Tensor copy, HostLike(tensor, tensor.strides()));
  TB_RETURN_IF_ERROR(Transfer(ExtentOf(tensor), ExtentOf(copy), SpanOf(tensor)));
  return copy;
}

// From the host.
absl::Status Upload(const Tensor& from, const Tensor& to) {
  const int64_t item = BitsOf(to.dtype()) / 8;
  const Dims dense = DenseStrides(to.dtype(), to.shape());
  Rows<2> rows(to.shape(), {dense, to.strides()});
  Rows<2> elements = rows;
  const Rows<2>::Loop row = rows.TakeInnermost();
  const int64_t run = row.step[0] == item && row.step[1] == item ? row.count : 1;
  if (item == 0 || std::cmp_greater(to.element_count() / run, kMostRuns)) {
    TB_ASSIGN_OR_RETURN(const Tensor whole, Download(to));
    TB_RETURN_IF_ERROR(whole.CopyFrom(from));
    return Transfer(ExtentOf(whole), ExtentOf(to), SpanOf(to));
  }
  TB_ASSIGN_OR_RETURN(const Tensor packed, HostLike(to, dense));
  TB_RETURN_IF_ERROR(packed.CopyFrom(from));
  const Extent target = ExtentOf(to);
  absl::Status status;
  (run == 1 ? elements : rows).ForEach([&](const Rows<2>::Offsets& offsets) {
    if (!status.ok()) return;
    status = Transfer({packed.set(), 0, static_cast<uint64_t>(offsets[0])},
                      {target.set, target.buffer, target.offset + offsets[1]}, run * item);
  });
  return status;
}

// Whether its elements are exactly some whole bytes, in order.
bool IsOneRun(const Tensor& tensor) {
  const bool half_bytes =
      BitsOf(tensor.dtype()) < 8 && (tensor.rank() == 0 || tensor.shape().back() % 2 != 0);
  return tensor.is_tiled() || (tensor.is_contiguous() && !half_bytes);
}

}  // namespace

absl::StatusOr<const DeviceMemory*> DeviceOf(const Tensor& tensor) {
  const Extent extent = ExtentOf(tensor);
  return extent.set.storage()->Device(extent.buffer);
}

absl::Status CopyWithDevice(const Tensor& from, const Tensor& to) {
  if (to.element_count() == 0) return absl::OkStatus();
  if (IsOneRun(from) && IsOneRun(to)) return Transfer(ExtentOf(from), ExtentOf(to), to.byte_size());
  TB_ASSIGN_OR_RETURN(const DeviceMemory* const source, DeviceOf(from));
  if (source == nullptr) return Upload(from, to);
  TB_ASSIGN_OR_RETURN(const Tensor downloaded, Download(from));
  return to.CopyFrom(downloaded);
}

absl::Status CopyBufferWithDevice(const TensorSet& from, const TensorSet& to, size_t buffer) {
  return Transfer({from, buffer}, {to, buffer}, to.layout().buffers()[buffer].size);
}

}  // namespace tensorbroker::internal
