// Which of a Vulkan device's types of memory a shared buffer gets.

#ifndef TENSORBROKER_SHM_VULKAN_MEMORY_TYPES_H_
#define TENSORBROKER_SHM_VULKAN_MEMORY_TYPES_H_

#include "shm/vulkan/device.h"

namespace tensorbroker::vulkan {

inline constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
inline constexpr VkMemoryPropertyFlags kMappable =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
inline constexpr VkMemoryPropertyFlags kCached = kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

inline bool TypeHas(const VkPhysicalDeviceMemoryProperties& memory, uint32_t type,
                    VkMemoryPropertyFlags flags) {
  return type < memory.memoryTypeCount && (memory.memoryTypes[type].propertyFlags & flags) == flags;
}

// The CPU reads memory that it does not cache many times slower, and drivers list that first. On a
// board, all types are the same RAM. On a card, what is not local lies across the bus.
inline absl::StatusOr<uint32_t> ChooseMemoryType(VkPhysicalDeviceType device,
                                                 const VkPhysicalDeviceMemoryProperties& memory,
                                                 uint32_t allowed) {
  const bool on_card = device == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  for (const VkMemoryPropertyFlags flags :
       {kLocal | kCached, kCached, kLocal | kMappable, kLocal}) {
    if (on_card && (flags & kLocal) == 0) continue;
    for (uint32_t type = 0; type < VK_MAX_MEMORY_TYPES; ++type) {
      if ((allowed >> type & 1) != 0 && TypeHas(memory, type, flags)) return type;
    }
  }
  return absl::FailedPreconditionError("the Vulkan device has no local memory for a buffer");
}

}  // namespace tensorbroker::vulkan

#endif  // TENSORBROKER_SHM_VULKAN_MEMORY_TYPES_H_
