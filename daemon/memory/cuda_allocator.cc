#include "daemon/memory/cuda_allocator.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "shm/cuda/device.h"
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

absl::StatusOr<v1::CudaMemory> CudaAllocator::Describe(const std::string& kind) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = described_.find(kind); found != described_.end()) return found->second;
  }
  const uint32_t gpu = GpuOfCudaKind(kind).value_or(cuda::kMaxDevices);
  TB_ASSIGN_OR_RETURN(const Memory smallest, helper_.Run({GpuJob::Type::kDescribeCuda, gpu}));
  const std::lock_guard lock(mutex_);
  return described_[kind] = smallest.backing.cuda();
}

absl::StatusOr<uint64_t> CudaAllocator::Footprint(const std::string& kind, uint64_t size) {
  TB_ASSIGN_OR_RETURN(const v1::CudaMemory smallest, Describe(kind));
  const uint64_t granule = smallest.allocation_size();
  return (std::max<uint64_t>(size, 1) + granule - 1) / granule * granule;
}

uint64_t CudaAllocator::GpuSize(const std::string& kind) {
  return Describe(kind).value_or(v1::CudaMemory()).gpu_bytes();
}

absl::StatusOr<Memory> CudaAllocator::Allocate(const Wanted& wanted) {
  const uint32_t gpu = GpuOfCudaKind(wanted.kind).value_or(cuda::kMaxDevices);
  return helper_.Run({GpuJob::Type::kAllocateCuda, gpu, wanted.size});
}

}  // namespace tensorbroker::daemon
