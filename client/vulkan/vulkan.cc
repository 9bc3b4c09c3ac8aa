#include "tensorbroker/vulkan.h"

#include <algorithm>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/import_cache.h"
#include "shm/os/unique_fd.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

constexpr auto kHandleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;

absl::Status ImportStatus(VkResult result, const char* call) {
  if (result == VK_SUCCESS) return absl::OkStatus();
  const bool full = result == VK_ERROR_OUT_OF_HOST_MEMORY ||
                    result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_TOO_MANY_OBJECTS;
  return absl::Status(full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
                      absl::StrFormat("importing into Vulkan: %s gave VkResult %d", call, result));
}

std::string FormatUuid(absl::Span<const uint8_t> uuid) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(uuid.data()), uuid.size()});
}

absl::StatusOr<SharedBuffer> VulkanMemoryOf(const Tensor& tensor) {
  TB_ASSIGN_OR_RETURN(SharedBuffer shared, tensor.shared_buffer());
  if (shared.vulkan() != nullptr) return shared;
  return absl::FailedPreconditionError(absl::StrFormat(
      "the tensor is in %s memory; allocate it, or Client::Clone it, with .memory = {\"vulkan\"}",
      Quote(tensor.memory())));
}

absl::Status CheckVersion(VkPhysicalDevice physical) {
  if (physical == VK_NULL_HANDLE) return absl::InvalidArgumentError("the VkPhysicalDevice is null");
  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(physical, &properties);
  if (properties.apiVersion >= VK_API_VERSION_1_1) return absl::OkStatus();
  return absl::FailedPreconditionError(Quote(properties.deviceName) + " lacks Vulkan 1.1");
}

// An opaque descriptor means something only to the same driver on the same device.
absl::Status CheckUuids(VkPhysicalDevice physical, const VulkanMemory& memory) {
  VkPhysicalDeviceIDProperties ids = {};
  ids.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES;
  VkPhysicalDeviceProperties2 all = {};
  all.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
  all.pNext = &ids;
  vkGetPhysicalDeviceProperties2(physical, &all);
  if (!std::ranges::equal(ids.deviceUUID, memory.device_uuid)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the memory's device UUID is %s, and that of %s is %s; use the device that it is on",
        FormatUuid(memory.device_uuid), Quote(all.properties.deviceName),
        FormatUuid(ids.deviceUUID)));
  }
  if (!std::ranges::equal(ids.driverUUID, memory.driver_uuid)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the memory's driver UUID is %s, and this process's is %s; use the same build of the "
        "driver as tensorbrokerd, in containers too",
        FormatUuid(memory.driver_uuid), FormatUuid(ids.driverUUID)));
  }
  return absl::OkStatus();
}

void RecordTransfer(VkCommandBuffer commands, VkBuffer buffer, uint32_t from, uint32_t to) {
  if (buffer == VK_NULL_HANDLE) return;
  constexpr VkAccessFlags kAny = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
  const VkBufferMemoryBarrier transfer = {VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                          nullptr,
                                          kAny,
                                          kAny,
                                          from,
                                          to,
                                          buffer,
                                          0,
                                          VK_WHOLE_SIZE};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                       VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, nullptr, 1, &transfer, 0, nullptr);
}

// The next reader may be a CPU, and waiting for a fence alone does not show it a device's writes.
void RecordFlushToHost(VkCommandBuffer commands) {
  const VkMemoryBarrier flush = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                 VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0,
                       1, &flush, 0, nullptr, 0, nullptr);
}

}  // namespace

class internal::VulkanImport {
 public:
  explicit VulkanImport(VkDevice device) : device_(device) {}
  VulkanImport(const VulkanImport&) = delete;
  VulkanImport& operator=(const VulkanImport&) = delete;
  ~VulkanImport() {
    vkDestroyBuffer(device_, buffer_, nullptr);
    vkFreeMemory(device_, memory_, nullptr);
  }

  // Vulkan requires the buffer and the allocation to be described as the daemon described them.
  absl::Status Open(int borrowed_fd, const VulkanMemory& as) {
    const VkExternalMemoryBufferCreateInfo external = {
        VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr, kHandleType};
    VkBufferCreateInfo create = {};
    create.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO;
    create.pNext = &external;
    create.size = as.buffer_size;
    create.usage = as.buffer_usage;
    VkBuffer buffer = VK_NULL_HANDLE;  // A call that fails leaves its output undefined.
    TB_RETURN_IF_ERROR(
        ImportStatus(vkCreateBuffer(device_, &create, nullptr, &buffer), "vkCreateBuffer"));
    buffer_ = buffer;
    TB_RETURN_IF_ERROR(ImportMemory(borrowed_fd, as));
    return ImportStatus(vkBindBufferMemory(device_, buffer_, memory_, 0), "vkBindBufferMemory");
  }

  VkBuffer buffer() const { return buffer_; }

 private:
  absl::Status ImportMemory(int borrowed_fd, const VulkanMemory& as) {
    TB_ASSIGN_OR_RETURN(UniqueFd fd, Duplicate(borrowed_fd));
    VkMemoryDedicatedAllocateInfo dedicated = {};
    dedicated.sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO;
    dedicated.buffer = buffer_;
    const VkImportMemoryFdInfoKHR import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                            as.dedicated ? &dedicated : nullptr, kHandleType,
                                            fd.get()};
    const VkMemoryAllocateInfo allocate = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &import,
                                           as.allocation_size, as.memory_type};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    TB_RETURN_IF_ERROR(
        ImportStatus(vkAllocateMemory(device_, &allocate, nullptr, &memory), "vkAllocateMemory"));
    memory_ = memory;
    fd.release();  // It is the driver's now.
    return absl::OkStatus();
  }

  VkDevice device_;
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
};

class internal::VulkanImporterCore {
 public:
  using Cache = ImportCache<VulkanImport>;

  VulkanImporterCore(VkPhysicalDevice physical, VkDevice device)
      : physical_(physical), device_(device) {}

  Cache::Result Import(const SharedBuffer& shared) const {
    return cache_.Get(shared, [&]() -> Cache::Result {
      TB_RETURN_IF_ERROR(CheckUuids(physical_, *shared.vulkan()));
      TB_ASSIGN_OR_RETURN(const int fd, shared.fd());
      auto import = std::make_shared<VulkanImport>(device_);
      TB_RETURN_IF_ERROR(import->Open(fd, *shared.vulkan()));
      return import;
    });
  }

 private:
  VkPhysicalDevice physical_;
  VkDevice device_;
  const Cache cache_;
};

VkBuffer VulkanBuffer::get() const { return import_ ? import_->buffer() : VK_NULL_HANDLE; }

void VulkanBuffer::RecordAcquire(VkCommandBuffer commands, uint32_t queue_family) const {
  RecordTransfer(commands, get(), VK_QUEUE_FAMILY_EXTERNAL, queue_family);
}

void VulkanBuffer::RecordRelease(VkCommandBuffer commands, uint32_t queue_family) const {
  RecordFlushToHost(commands);
  RecordTransfer(commands, get(), queue_family, VK_QUEUE_FAMILY_EXTERNAL);
}

absl::StatusOr<VulkanImporter> VulkanImporter::Create(VkPhysicalDevice physical_device,
                                                      VkDevice device) {
  TB_RETURN_IF_ERROR(CheckVersion(physical_device));
  if (device == VK_NULL_HANDLE) return absl::InvalidArgumentError("the VkDevice is null");
  if (vkGetDeviceProcAddr(device, "vkGetMemoryFdKHR") == nullptr) {
    return absl::FailedPreconditionError(
        "the VkDevice cannot import memory; create it with VK_KHR_external_memory_fd enabled");
  }
  return VulkanImporter(std::make_shared<internal::VulkanImporterCore>(physical_device, device));
}

absl::StatusOr<VulkanBuffer> VulkanImporter::Import(const Tensor& tensor, MapMode mode) const {
  TB_ASSIGN_OR_RETURN(const SharedBuffer shared, VulkanMemoryOf(tensor));
  TB_RETURN_IF_ERROR(tensor.Export(mode).status());  // It checks the access.
  TB_ASSIGN_OR_RETURN(std::shared_ptr<internal::VulkanImport> import, core_->Import(shared));
  return VulkanBuffer(tensor, std::move(import));
}

absl::Status CheckVulkanDevice(VkPhysicalDevice physical_device, const Tensor& tensor) {
  TB_RETURN_IF_ERROR(CheckVersion(physical_device));
  TB_ASSIGN_OR_RETURN(const SharedBuffer shared, VulkanMemoryOf(tensor));
  return CheckUuids(physical_device, *shared.vulkan());
}

}  // namespace tensorbroker
