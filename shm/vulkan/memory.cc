#include "shm/vulkan/memory.h"

#include "shm/format.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "shm/vulkan/device.h"
#include "shm/vulkan/memory_types.h"

namespace tensorbroker::vulkan {
namespace {

constexpr auto kOpaqueFd = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
constexpr VkBufferUsageFlags kUsage =
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;

// A VkBuffer and its memory.
class Block {
 public:
  explicit Block(const Device& device) : device_(device) {}
  Block(const Block&) = delete;
  ~Block() {
    device_.vk.DestroyBuffer(device_.handle, buffer_, nullptr);
    device_.vk.FreeMemory(device_.handle, memory_, nullptr);
  }

  absl::Status CreateBuffer(const VulkanMemory& wanted) {
    const VkExternalMemoryBufferCreateInfo external{
        VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr, kOpaqueFd};
    VkBufferCreateInfo info = {};
    info.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO;
    info.pNext = &external;
    info.size = wanted.buffer_size;
    info.usage = wanted.buffer_usage;
    VkBuffer made = VK_NULL_HANDLE;
    TB_RETURN_IF_ERROR(
        Check(device_.vk.CreateBuffer(device_.handle, &info, nullptr, &made), "vkCreateBuffer"));
    buffer_ = made;
    return absl::OkStatus();
  }

  // `external` is the structure that asks for an export or an import.
  absl::Status AllocateMemory(const VulkanMemory& wanted, const void* external) {
    const VkMemoryDedicatedAllocateInfo dedicated{VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                                  external, VK_NULL_HANDLE, buffer_};
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    wanted.dedicated ? &dedicated : external,
                                    wanted.allocation_size, wanted.memory_type};
    VkDeviceMemory made = VK_NULL_HANDLE;
    TB_RETURN_IF_ERROR(Check(device_.vk.AllocateMemory(device_.handle, &info, nullptr, &made),
                             "vkAllocateMemory"));
    memory_ = made;
    return absl::OkStatus();
  }

  VkBuffer buffer() const { return buffer_; }
  VkDeviceMemory memory() const { return memory_; }

 private:
  const Device& device_;
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
};

absl::StatusOr<bool> NeedsDedicated(const Device& device) {
  const VkPhysicalDeviceExternalBufferInfo info{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO, nullptr, 0, kUsage, kOpaqueFd};
  VkExternalBufferProperties answer = {};
  answer.sType = VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES;
  device.vk.GetPhysicalDeviceExternalBufferProperties(device.physical, &info, &answer);
  const auto features = answer.externalMemoryProperties.externalMemoryFeatures;
  if ((features & VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT) == 0) {
    return absl::FailedPreconditionError("the Vulkan driver cannot export a buffer's memory");
  }
  return (features & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) != 0;
}

// Vulkan does not promise that new memory is free of another process's data.
absl::Status Zero(Device& device, VkBuffer buffer) {
  const Functions& vk = device.vk;
  VkCommandPoolCreateInfo pool_info = {};
  pool_info.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO;
  pool_info.queueFamilyIndex = device.queue_family;
  VkCommandPool pool = VK_NULL_HANDLE;
  TB_RETURN_IF_ERROR(Check(vk.CreateCommandPool(device.handle, &pool_info, nullptr, &pool),
                           "vkCreateCommandPool"));
  const ScopeExit destroy([&] { vk.DestroyCommandPool(device.handle, pool, nullptr); });
  const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                        pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  TB_RETURN_IF_ERROR(
      Check(vk.AllocateCommandBuffers(device.handle, &one, &commands), "vkAllocateCommandBuffers"));
  VkCommandBufferBeginInfo begin = {};
  begin.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO;
  TB_RETURN_IF_ERROR(Check(vk.BeginCommandBuffer(commands, &begin), "vkBeginCommandBuffer"));
  vk.CmdFillBuffer(commands, buffer, 0, VK_WHOLE_SIZE, 0);
  VkBufferMemoryBarrier release = {};
  release.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER;
  release.srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT;
  release.srcQueueFamilyIndex = device.queue_family;
  release.dstQueueFamilyIndex = VK_QUEUE_FAMILY_EXTERNAL;
  release.buffer = buffer;
  release.size = VK_WHOLE_SIZE;
  vk.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                        VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, 0, 0, nullptr, 1, &release, 0,
                        nullptr);
  TB_RETURN_IF_ERROR(Check(vk.EndCommandBuffer(commands), "vkEndCommandBuffer"));
  VkSubmitInfo submit = {};
  submit.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO;
  submit.commandBufferCount = 1;
  submit.pCommandBuffers = &commands;
  const std::lock_guard lock(device.queue_mutex);
  TB_RETURN_IF_ERROR(
      Check(vk.QueueSubmit(device.queue, 1, &submit, VK_NULL_HANDLE), "vkQueueSubmit"));
  return Check(vk.QueueWaitIdle(device.queue), "vkQueueWaitIdle");
}

absl::StatusOr<UniqueFd> ExportFd(const Device& device, VkDeviceMemory memory) {
  const auto get_fd = reinterpret_cast<PFN_vkGetMemoryFdKHR>(
      device.vk.GetDeviceProcAddr(device.handle, "vkGetMemoryFdKHR"));
  const VkMemoryGetFdInfoKHR info{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, memory,
                                  kOpaqueFd};
  int fd = -1;
  TB_RETURN_IF_ERROR(Check(get_fd(device.handle, &info, &fd), "vkGetMemoryFdKHR"));
  return OwnFd(fd, "vkGetMemoryFdKHR");
}

}  // namespace

absl::StatusOr<Exported> Allocate(uint32_t gpu, uint64_t size) {
  TB_ASSIGN_OR_RETURN(Device* const device, Device::Open(gpu));
  if (size > device->largest_allocation) {
    return absl::ResourceExhaustedError(
        Sprintf("%s is more than the Vulkan device's largest allocation, %s", FormatBytes(size),
                FormatBytes(device->largest_allocation)));
  }
  VulkanMemory memory = device->identity;
  memory.buffer_size = size;
  memory.buffer_usage = kUsage;
  TB_ASSIGN_OR_RETURN(memory.dedicated, NeedsDedicated(*device));
  Block block(*device);
  TB_RETURN_IF_ERROR(block.CreateBuffer(memory));
  VkMemoryRequirements needs{};
  device->vk.GetBufferMemoryRequirements(device->handle, block.buffer(), &needs);
  memory.allocation_size = needs.size;
  TB_ASSIGN_OR_RETURN(memory.memory_type,
                      ChooseMemoryType(device->type, device->memory, needs.memoryTypeBits));
  const VkExportMemoryAllocateInfo exported{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, nullptr,
                                            kOpaqueFd};
  TB_RETURN_IF_ERROR(block.AllocateMemory(memory, &exported));
  TB_RETURN_IF_ERROR(
      Check(device->vk.BindBufferMemory(device->handle, block.buffer(), block.memory(), 0),
            "vkBindBufferMemory"));
  TB_RETURN_IF_ERROR(Zero(*device, block.buffer()));
  TB_ASSIGN_OR_RETURN(UniqueFd fd, ExportFd(*device, block.memory()));
  return Exported{std::move(fd), memory};
}

absl::StatusOr<std::shared_ptr<std::byte>> Map(int fd, const VulkanMemory& memory) {
  TB_ASSIGN_OR_RETURN(const Device* const device, Device::Open(memory));
  if (!TypeHas(device->memory, memory.memory_type, kMappable)) {
    return absl::FailedPreconditionError(
        "the CPU cannot reach this Vulkan memory; import it into Vulkan, and copy it there");
  }
  const auto block = std::make_shared<Block>(*device);
  TB_RETURN_IF_ERROR(block->CreateBuffer(memory));
  TB_ASSIGN_OR_RETURN(UniqueFd copy, Duplicate(fd));
  const VkImportMemoryFdInfoKHR imported{VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, nullptr,
                                         kOpaqueFd, copy.get()};
  TB_RETURN_IF_ERROR(block->AllocateMemory(memory, &imported));
  copy.release();  // An import that succeeds takes it.
  void* data = nullptr;
  TB_RETURN_IF_ERROR(
      Check(device->vk.MapMemory(device->handle, block->memory(), 0, VK_WHOLE_SIZE, 0, &data),
            "vkMapMemory"));
  return std::shared_ptr<std::byte>(block, static_cast<std::byte*>(data));
}

absl::StatusOr<DeviceDescription> DescribeDeviceOf(const VulkanMemory& memory) {
  TB_ASSIGN_OR_RETURN(const Device* const device, Device::Open(memory));
  return DeviceDescription{device->name, device->type == VK_PHYSICAL_DEVICE_TYPE_CPU};
}

}  // namespace tensorbroker::vulkan
