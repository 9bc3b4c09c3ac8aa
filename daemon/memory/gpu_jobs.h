// What a GPU helper does with a driver.

#ifndef TENSORBROKER_DAEMON_MEMORY_GPU_JOBS_H_
#define TENSORBROKER_DAEMON_MEMORY_GPU_JOBS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "daemon/memory/allocator.h"

namespace tensorbroker::daemon {

// It travels as its bytes, since both ends are one program.
struct GpuJob {
  enum class Type : uint32_t {
    kDescribeCuda,  // Gives no descriptor, and the Backing of the GPU's smallest allocation.
    kAllocateCuda,
    kAllocateVulkan,
  };

  Type type = Type::kDescribeCuda;
  uint32_t gpu = 0;
  uint64_t size = 0;
};

// It loads the driver into this process, so only a helper calls it. Thread-safe.
absl::StatusOr<Memory> DoGpuJob(const GpuJob& job);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_GPU_JOBS_H_
