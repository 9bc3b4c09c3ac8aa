// Vulkan's loader, opened at run time, and its devices.

#ifndef TENSORBROKER_SHM_VULKAN_DEVICE_H_
#define TENSORBROKER_SHM_VULKAN_DEVICE_H_

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "tensorbroker/vulkan_memory.h"

#define TB_VULKAN_FUNCTIONS(X)                 \
  X(AllocateCommandBuffers)                    \
  X(AllocateMemory)                            \
  X(BeginCommandBuffer)                        \
  X(BindBufferMemory)                          \
  X(CmdFillBuffer)                             \
  X(CmdPipelineBarrier)                        \
  X(CreateBuffer)                              \
  X(CreateCommandPool)                         \
  X(CreateDevice)                              \
  X(DestroyBuffer)                             \
  X(DestroyCommandPool)                        \
  X(EndCommandBuffer)                          \
  X(EnumeratePhysicalDevices)                  \
  X(FreeMemory)                                \
  X(GetBufferMemoryRequirements)               \
  X(GetDeviceProcAddr)                         \
  X(GetDeviceQueue)                            \
  X(GetPhysicalDeviceExternalBufferProperties) \
  X(GetPhysicalDeviceMemoryProperties)         \
  X(GetPhysicalDeviceProperties2)              \
  X(GetPhysicalDeviceQueueFamilyProperties)    \
  X(MapMemory)                                 \
  X(QueueSubmit)                               \
  X(QueueWaitIdle)

namespace tensorbroker::vulkan {

struct Functions {
#define TB_DECLARE(name) PFN_vk##name name = nullptr;
  TB_VULKAN_FUNCTIONS(TB_DECLARE)
#undef TB_DECLARE
};

// Never destroyed, since memory may be freed while the process exits.
struct Device {
  // By number, and by the UUIDs that `memory` has. The numbers are in the loader's order, but with
  // software devices last. Thread-safe.
  static absl::StatusOr<Device*> Open(uint32_t index);
  static absl::StatusOr<Device*> Open(const VulkanMemory& memory);

  Functions vk;
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  VulkanMemory identity;  // Only the UUIDs.
  std::string name;
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_OTHER;
  uint64_t largest_allocation = 0;
  VkPhysicalDeviceMemoryProperties memory = {};
  VkDevice handle = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  std::mutex queue_mutex;
  VkQueue queue = VK_NULL_HANDLE;
};

absl::Status Check(VkResult result, const char* call);

}  // namespace tensorbroker::vulkan

#endif  // TENSORBROKER_SHM_VULKAN_DEVICE_H_
