#ifndef TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_

#include <utility>

#include "daemon/memory/allocator.h"
#include "proto/wire.h"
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
    *memory.backing.mutable_vulkan() = wire::ToMessage(exported.memory);
    return memory;
  }
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_VULKAN_ALLOCATOR_H_
