// For a build without Vulkan's headers.

#include "shm/vulkan/memory.h"

namespace tensorbroker::vulkan {
namespace {

absl::Status NotBuilt() {
  return absl::FailedPreconditionError(
      "this build has no Vulkan memory; configure it with -DTENSORBROKER_VULKAN=ON");
}

}  // namespace

absl::StatusOr<Exported> Allocate(uint32_t /*gpu*/, uint64_t /*size*/) { return NotBuilt(); }

absl::StatusOr<std::shared_ptr<std::byte>> Map(int /*fd*/, const VulkanMemory& /*memory*/) {
  return NotBuilt();
}

absl::StatusOr<DeviceDescription> DescribeDeviceOf(const VulkanMemory& /*memory*/) {
  return NotBuilt();
}

}  // namespace tensorbroker::vulkan
