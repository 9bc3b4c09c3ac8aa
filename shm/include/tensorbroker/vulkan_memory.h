#ifndef TENSORBROKER_VULKAN_MEMORY_H_
#define TENSORBROKER_VULKAN_MEMORY_H_

#include <array>
#include <cstdint>

#include "tensorbroker/internal/requirements.h"

namespace tensorbroker {

// What Vulkan needs to know to import an opaque descriptor. The importer must repeat all of it.
struct VulkanMemory {
  std::array<uint8_t, 16> device_uuid = {};  // As in VkPhysicalDeviceIDProperties.
  std::array<uint8_t, 16> driver_uuid = {};
  uint64_t allocation_size = 0;  // As in VkMemoryAllocateInfo.
  uint32_t memory_type = 0;
  uint64_t buffer_size = 0;  // Of the VkBuffer that it was allocated for, at offset 0.
  uint32_t buffer_usage = 0;
  bool dedicated = false;  // Whether it needs VkMemoryDedicatedAllocateInfo.
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_VULKAN_MEMORY_H_
