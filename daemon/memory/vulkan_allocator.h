#ifndef TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_

#include "daemon/memory/allocator.h"
#include "daemon/memory/gpu_helper.h"

namespace tensorbroker::daemon {

inline constexpr char kVulkan[] = "vulkan";

// Device memory, kept only as its opaque descriptor.
class VulkanAllocator final : public Allocator {
 public:
  absl::StatusOr<Memory> Allocate(const Wanted& wanted) override {
    return helper_.Run({GpuJob::Type::kAllocateVulkan, wanted.gpu, wanted.size});
  }

 private:
  GpuHelper helper_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_
