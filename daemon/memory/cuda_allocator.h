#ifndef TENSORBROKER_DAEMON_MEMORY_CUDA_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_CUDA_ALLOCATOR_H_

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "daemon/memory/allocator.h"
#include "daemon/memory/gpu_helper.h"

namespace tensorbroker::daemon {

inline constexpr char kCuda[] = "cuda";

// The GPU of the kind "cuda" or "cuda:N". Nothing for any other kind.
std::optional<int> GpuOfCudaKind(const std::string& kind);

// A GPU's memory, kept only as its descriptor.
class CudaAllocator final : public Allocator {
 public:
  absl::StatusOr<uint64_t> Footprint(const std::string& kind, uint64_t size) override;
  uint64_t GpuSize(const std::string& kind) override;
  absl::StatusOr<Memory> Allocate(const Wanted& wanted) override;

 private:
  // The smallest allocation that the kind's GPU makes.
  absl::StatusOr<v1::CudaMemory> Describe(const std::string& kind);

  GpuHelper helper_;
  std::mutex mutex_;
  std::map<std::string, v1::CudaMemory> described_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_CUDA_ALLOCATOR_H_
