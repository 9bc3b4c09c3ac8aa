#ifndef TENSORBROKER_DAEMON_MEMORY_CUDA_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_CUDA_ALLOCATOR_H_

#include <optional>
#include <string>

#include "daemon/memory/allocator.h"

namespace tensorbroker::daemon {

inline constexpr char kCuda[] = "cuda";

// The GPU of the kind "cuda" or "cuda:N". Nothing for any other kind.
std::optional<int> GpuOfCudaKind(const std::string& kind);

// A GPU's memory, kept only as its descriptor.
class CudaAllocator final : public Allocator {
 public:
  absl::StatusOr<uint64_t> Footprint(const std::string& kind, uint64_t size) override;
  absl::StatusOr<Memory> Allocate(const Wanted& wanted) override;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_CUDA_ALLOCATOR_H_
