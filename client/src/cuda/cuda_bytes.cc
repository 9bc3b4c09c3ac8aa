#include "client/src/cuda/cuda_bytes.h"

#include <utility>

#include "client/src/tensor/storage.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {
namespace {

class WrappedCudaStorage final : public Storage, public CudaBytes {
 public:
  WrappedCudaStorage(Layout layout, const cuda::Mapping& mapping, std::shared_ptr<void> holder,
                     bool read_only)
      : layout_(std::move(layout)),
        mapping_(mapping),
        holder_(std::move(holder)),
        read_only_(read_only) {}

  const Layout& layout() const override { return layout_; }
  StorageKind kind() const override { return StorageKind::kDeviceHandle; }
  bool writable() const override { return !read_only_; }
  std::shared_ptr<void> holder(size_t /*buffer*/) const override { return holder_; }
  absl::StatusOr<const DeviceMemory*> Device(size_t /*buffer*/) override { return this; }
  absl::StatusOr<const cuda::Mapping*> Locate() const override { return &mapping_; }

  absl::StatusOr<std::byte*> BeginAccess(size_t, MapMode) override { return NotMappable(); }
  absl::Status EndAccessAt(std::byte*, size_t, MapMode) override { return absl::OkStatus(); }

  absl::StatusOr<StorageRef> AllocateSibling(const Layout& like) override {
    TB_ASSIGN_OR_RETURN(const TensorSet local, TensorSet::CreateLocal(like.spec()));
    return local.storage();
  }
  absl::StatusOr<std::string> Share(const Selection&, Access, absl::Duration) override {
    return NotShareable();
  }
  absl::StatusOr<uint64_t> Bind(const Selection&, std::string_view, const Permissions&) override {
    return NotShareable();
  }

 private:
  static absl::Status NotShareable() {
    return absl::FailedPreconditionError(
        "this is another library's CUDA memory; copy it to the daemon's with Client::Clone to "
        "share it");
  }

  const Layout layout_;
  const cuda::Mapping mapping_;
  const std::shared_ptr<void> holder_;
  const bool read_only_;
};

}  // namespace

absl::Status CudaBytes::NotMappable() {
  return absl::FailedPreconditionError(
      "the CPU cannot map CUDA memory; use it on the GPU, or Clone it to the host");
}

absl::Status CudaBytes::Run(absl::FunctionRef<absl::Status(cuda::Address)> copy) const {
  TB_ASSIGN_OR_RETURN(const cuda::Mapping* const mapping, Locate());
  return cuda::InContext(mapping->device.context, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(copy(mapping->address));
    return TB_CUDA(cuStreamSynchronize, nullptr);
  });
}

absl::Status CudaBytes::Read(uint64_t offset, absl::Span<std::byte> to) const {
  return Run([&](cuda::Address start) {
    return TB_CUDA(cuMemcpyDtoHAsync, to.data(), start + offset, to.size(), nullptr);
  });
}

absl::Status CudaBytes::Write(uint64_t offset, absl::Span<const std::byte> from) const {
  return Run([&](cuda::Address start) {
    return TB_CUDA(cuMemcpyHtoDAsync, start + offset, from.data(), from.size(), nullptr);
  });
}

absl::Status CudaBytes::Zero(uint64_t offset, uint64_t size) const {
  if (size == 0) return absl::OkStatus();
  return Run([&](cuda::Address start) {
    return TB_CUDA(cuMemsetD8Async, start + offset, 0, size, nullptr);
  });
}

absl::Status CudaBytes::CopyFrom(uint64_t offset, const DeviceMemory& source,
                                 uint64_t source_offset, uint64_t size) const {
  const auto* const other = dynamic_cast<const CudaBytes*>(&source);
  // The driver's copy is undefined where the two overlap, and may have no access to another GPU.
  if (other == nullptr || other == this) return absl::UnimplementedError("");
  TB_ASSIGN_OR_RETURN(const cuda::Mapping* const from, other->Locate());
  TB_ASSIGN_OR_RETURN(const cuda::Mapping* const to, Locate());
  if (from->device.ordinal != to->device.ordinal) return absl::UnimplementedError("");
  return Run([&](cuda::Address start) {
    return TB_CUDA(cuMemcpyDtoDAsync, start + offset, from->address + source_offset, size, nullptr);
  });
}

absl::StatusOr<Tensor> WrapCudaMemory(const Layout& layout, int device, void* data,
                                      std::shared_ptr<void> holder, bool read_only) {
  TB_ASSIGN_OR_RETURN(const cuda::Device gpu, cuda::Device::Open(device));
  const cuda::Mapping mapping = {gpu, reinterpret_cast<uintptr_t>(data)};
  return TensorSet(
             StorageRef(new WrappedCudaStorage(layout, mapping, std::move(holder), read_only)))
      .tensor();
}

}  // namespace tensorbroker::internal
