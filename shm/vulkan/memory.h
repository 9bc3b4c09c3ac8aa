// Vulkan device memory behind a descriptor. These calls are thread-safe, and the first opens the
// loader and a device, which stay open.

#ifndef TENSORBROKER_SHM_VULKAN_MEMORY_H_
#define TENSORBROKER_SHM_VULKAN_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "shm/os/unique_fd.h"
#include "tensorbroker/vulkan_memory.h"

namespace tensorbroker::vulkan {

struct Exported {
  UniqueFd fd;  // All that keeps the memory.
  VulkanMemory memory;
};

// Zeroed memory of device number `gpu`; see Device::Open. `size` is whole pages.
absl::StatusOr<Exported> Allocate(uint32_t gpu, uint64_t size);

// Its first byte, for as long as the pointer lasts. It needs no cache sync.
absl::StatusOr<std::shared_ptr<std::byte>> Map(int fd, const VulkanMemory& memory);

struct DeviceDescription {
  std::string name;
  bool software;
};
absl::StatusOr<DeviceDescription> DescribeDeviceOf(const VulkanMemory& memory);

}  // namespace tensorbroker::vulkan

#endif  // TENSORBROKER_SHM_VULKAN_MEMORY_H_
