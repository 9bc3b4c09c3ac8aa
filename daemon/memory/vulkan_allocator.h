#ifndef TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_

#include <utility>

#include "daemon/memory/allocator.h"
#include "shm/status_macros.h"
#include "shm/vulkan/memory.h"

namespace tensorbroker::daemon {

inline constexpr char kVulkan[] = "vulkan";

// Device memory, kept only as its opaque descriptor.
class VulkanAllocator final : public Allocator {
 public:
  absl::StatusOr<Memory> Allocate(const Wanted& wanted) override {
    TB_ASSIGN_OR_RETURN(vulkan::Exported exported, vulkan::Allocate(wanted.gpu, wanted.size));
    Memory memory{std::move(exported.fd)};
    memory.backing.set_type(v1::Backing::VULKAN);
    const VulkanMemory& made = exported.memory;
    v1::VulkanMemory& message = *memory.backing.mutable_vulkan();
    message.set_device_uuid(made.device_uuid.data(), made.device_uuid.size());
    message.set_driver_uuid(made.driver_uuid.data(), made.driver_uuid.size());
    message.set_allocation_size(made.allocation_size);
    message.set_memory_type(made.memory_type);
    message.set_buffer_size(made.buffer_size);
    message.set_buffer_usage(made.buffer_usage);
    message.set_dedicated(made.dedicated);
    return memory;
  }
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_
