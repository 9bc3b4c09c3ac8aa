#include "daemon/memory/cuda_allocator.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "shm/cuda/memory.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {

std::optional<int> GpuOfCudaKind(const std::string& kind) {
  if (kind == kCuda) return 0;
  const size_t colon = kind.find(':');
  int gpu = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(kind.substr(colon + 1), &gpu)) {
    return std::nullopt;
  }
  if (gpu < 0 || gpu >= cuda::kMaxDevices) return std::nullopt;
  // Kinds are compared as strings, so each GPU has one spelling: not "cuda:01" or "cuda:+1".
  if (kind != absl::StrCat(kCuda, ":", gpu)) return std::nullopt;
  return gpu;
}

absl::StatusOr<uint64_t> CudaAllocator::Footprint(const std::string& kind, uint64_t size) {
  TB_ASSIGN_OR_RETURN(const cuda::Device device,
                      cuda::Device::Open(GpuOfCudaKind(kind).value_or(-1)));
  return cuda::AllocationSize(device, size);
}

absl::StatusOr<Memory> CudaAllocator::Allocate(const Wanted& wanted) {
  TB_ASSIGN_OR_RETURN(const cuda::Device device,
                      cuda::Device::Open(GpuOfCudaKind(wanted.kind).value_or(-1)));
  TB_ASSIGN_OR_RETURN(UniqueFd fd, cuda::Allocate(device, wanted.size));
  Memory memory{std::move(fd)};
  memory.backing.set_type(v1::Backing::CUDA);
  memory.backing.mutable_cuda()->set_device_uuid(device.uuid.data(), device.uuid.size());
  memory.backing.mutable_cuda()->set_allocation_size(wanted.size);
  return memory;
}

}  // namespace tensorbroker::daemon
