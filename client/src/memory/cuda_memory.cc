// A GPU's memory, which is imported into CUDA at its first use. The CPU can only copy it.

#include <utility>

#include "client/src/cuda/cuda_bytes.h"
#include "client/src/cuda/deferred.h"
#include "client/src/memory/first_use.h"
#include "client/src/memory/memory.h"

namespace tensorbroker::internal {
namespace {

class ImportedCudaMemory final : public DescriptorMemory, public CudaBytes {
 public:
  ImportedCudaMemory(const BufferGrant& granted, UniqueFd fd)
      : DescriptorMemory(granted, std::move(fd), /*inheritable=*/false) {}

  FdType type() const override { return FdType::kCuda; }
  absl::StatusOr<std::byte*> Address() override { return NotMappable(); }
  const DeviceMemory* device() const override { return this; }

  absl::StatusOr<const cuda::Mapping*> Locate() const override {
    return mapping_.Get([this]() -> absl::StatusOr<cuda::Mapping::Shared> {
      const v1::CudaMemory& described = grant().message.backing().cuda();
      cuda::Uuid uuid = {};
      described.device_uuid().copy(uuid.data(), uuid.size());
      TB_ASSIGN_OR_RETURN(const cuda::Device gpu, cuda::Device::Find(uuid));
      TB_ASSIGN_OR_RETURN(
          cuda::Mapping::Shared mapping,
          cuda::Import(gpu, kept_fd(), described.allocation_size(), grant().options.writable));
      return UnmapInLane(std::move(mapping));
    });
  }

 private:
  mutable FirstUse<const cuda::Mapping> mapping_;
};

}  // namespace

OpenedMemory OpenCudaMemory(const BufferGrant& grant, UniqueFd fd) {
  return std::make_unique<ImportedCudaMemory>(grant, std::move(fd));
}

}  // namespace tensorbroker::internal
