// Tensors in the daemon's "vulkan" memory as VkBuffers, with no copy. Link tensorbroker::vulkan.

#ifndef TENSORBROKER_VULKAN_H_
#define TENSORBROKER_VULKAN_H_

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorbroker/export.h"
#include "tensorbroker/tensor.h"

namespace tensorbroker {
namespace internal {
class VulkanImport;
class VulkanImporterCore;
}  // namespace internal

// A tensor's whole buffer on one VkDevice. It holds the tensor, and so a frame's slot: keep it
// until the commands that use it have finished. Threads may share it, and copies share the
// VkBuffer.
class TENSORBROKER_EXPORT VulkanBuffer {
 public:
  VulkanBuffer() = default;

  explicit operator bool() const { return import_ != nullptr; }

  // Borrowed, and the same for every frame in one slot. It serves for transfers, and as a storage
  // or uniform buffer. The first element is tensor().offset() bytes in. Null for an empty handle.
  VkBuffer get() const;

  const Tensor& tensor() const { return tensor_; }

  // Record the barriers that take the buffer from other processes before `commands` uses it, and
  // give it back afterwards. `queue_family` is that of the queue which will run them.
  void RecordAcquire(VkCommandBuffer commands, uint32_t queue_family) const;
  void RecordRelease(VkCommandBuffer commands, uint32_t queue_family) const;

 private:
  friend class VulkanImporter;
  VulkanBuffer(Tensor tensor, std::shared_ptr<const internal::VulkanImport> import)
      : tensor_(std::move(tensor)), import_(std::move(import)) {}

  Tensor tensor_;
  std::shared_ptr<const internal::VulkanImport> import_;
};

// Gives tensors to one VkDevice. It imports each buffer once, so keep it for as long as a stream
// runs. Copies share the imports, and threads may share it.
class TENSORBROKER_EXPORT VulkanImporter {
 public:
  // Borrows `device`, which must outlive the importer and its VulkanBuffers. It needs Vulkan 1.1,
  // in its instance too, and VK_KHR_external_memory_fd enabled.
  static absl::StatusOr<VulkanImporter> Create(VkPhysicalDevice physical_device, VkDevice device);

  // For commands that use the memory as `mode` says. FAILED_PRECONDITION unless it is "vulkan"
  // memory with this device's and driver's UUIDs. It blocks only for a buffer's first import.
  absl::StatusOr<VulkanBuffer> Import(const Tensor& tensor, MapMode mode) const;

 private:
  explicit VulkanImporter(std::shared_ptr<const internal::VulkanImporterCore> core)
      : core_(std::move(core)) {}

  std::shared_ptr<const internal::VulkanImporterCore> core_;
};

// OK if `physical_device` can import `tensor`: a way to choose one, before creating its VkDevice.
TENSORBROKER_EXPORT absl::Status CheckVulkanDevice(VkPhysicalDevice physical_device,
                                                   const Tensor& tensor);

}  // namespace tensorbroker

#endif  // TENSORBROKER_VULKAN_H_
