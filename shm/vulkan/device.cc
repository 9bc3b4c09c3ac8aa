#include "shm/vulkan/device.h"

#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shm/format.h"
#include "shm/os/per_process.h"
#include "shm/status_macros.h"

namespace tensorbroker::vulkan {
namespace {

using Devices = std::deque<Device>;

struct KnownDevices {
  std::mutex mutex;
  Devices devices;
  bool enumerated = false;
};

void Identify(Device& device) {
  VkPhysicalDeviceMaintenance3Properties limits = {};
  limits.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES;
  VkPhysicalDeviceIDProperties ids = {};
  ids.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES;
  ids.pNext = &limits;
  VkPhysicalDeviceProperties2 all = {};
  all.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
  all.pNext = &ids;
  device.vk.GetPhysicalDeviceProperties2(device.physical, &all);
  std::ranges::copy(ids.deviceUUID, device.identity.device_uuid.begin());
  std::ranges::copy(ids.driverUUID, device.identity.driver_uuid.begin());
  device.name = all.properties.deviceName;
  device.type = all.properties.deviceType;
  device.largest_allocation = limits.maxMemoryAllocationSize;
  device.vk.GetPhysicalDeviceMemoryProperties(device.physical, &device.memory);
}

absl::Status Enumerate(Devices& devices) {
  void* const loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  if (loader == nullptr) {
    return absl::FailedPreconditionError(
        Sprintf("%s; install Vulkan's loader (libvulkan1)", dlerror()));
  }
  const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  VkApplicationInfo application = {};
  application.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO;
  application.pEngineName = "tensorbroker";
  application.apiVersion = VK_API_VERSION_1_1;
  VkInstanceCreateInfo info = {};
  info.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO;
  info.pApplicationInfo = &application;
  VkInstance instance = VK_NULL_HANDLE;
  TB_RETURN_IF_ERROR(Check(create(&info, nullptr, &instance), "vkCreateInstance"));
  Functions vk;
#define TB_LOAD(name) vk.name = reinterpret_cast<PFN_vk##name>(find(instance, "vk" #name));
  TB_VULKAN_FUNCTIONS(TB_LOAD)
#undef TB_LOAD
  // With a driver but no device, the loader fails this. The count then says so.
  uint32_t count = 0;
  vk.EnumeratePhysicalDevices(instance, &count, nullptr);
  std::vector<VkPhysicalDevice> physical(count);
  if (count > 0) vk.EnumeratePhysicalDevices(instance, &count, physical.data());
  // The specification gives them no order, and Mesa's software device can come before a GPU.
  for (const bool software : {false, true}) {
    for (uint32_t index = 0; index < count; ++index) {
      VkPhysicalDeviceProperties2 all = {};
      all.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
      vk.GetPhysicalDeviceProperties2(physical[index], &all);
      if ((all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) != software) continue;
      Device& device = devices.emplace_back();
      device.vk = vk;
      device.physical = physical[index];
      Identify(device);
    }
  }
  return absl::OkStatus();
}

absl::Status Start(Device& device) {
  uint32_t count = 0;
  device.vk.GetPhysicalDeviceQueueFamilyProperties(device.physical, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  device.vk.GetPhysicalDeviceQueueFamilyProperties(device.physical, &count, families.data());
  const auto family = std::ranges::find_if(families, [](const VkQueueFamilyProperties& each) {
    return (each.queueFlags & (VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT)) != 0;
  });
  if (family == families.end()) {
    return absl::FailedPreconditionError("the Vulkan device has no queue that can fill a buffer");
  }
  device.queue_family = family - families.begin();
  const float priority = 1;
  VkDeviceQueueCreateInfo queue = {};
  queue.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO;
  queue.queueFamilyIndex = device.queue_family;
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  const char* const extension = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
  VkDeviceCreateInfo info = {};
  info.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO;
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.enabledExtensionCount = 1;
  info.ppEnabledExtensionNames = &extension;
  VkDevice handle = VK_NULL_HANDLE;
  TB_RETURN_IF_ERROR(
      Check(device.vk.CreateDevice(device.physical, &info, nullptr, &handle), "vkCreateDevice"));
  device.handle = handle;
  device.vk.GetDeviceQueue(handle, device.queue_family, 0, &device.queue);
  return absl::OkStatus();
}

absl::StatusOr<Device*> OpenFirst(absl::FunctionRef<bool(size_t, const Device&)> wanted,
                                  const std::string& description) {
  auto& [mutex, devices, enumerated] = internal::ProcessSingleton<KnownDevices>();
  const std::lock_guard lock(mutex);
  if (!enumerated) TB_RETURN_IF_ERROR(Enumerate(devices));
  enumerated = true;
  for (size_t index = 0; index < devices.size(); ++index) {
    Device& device = devices[index];
    if (!wanted(index, device)) continue;
    if (device.handle == VK_NULL_HANDLE) TB_RETURN_IF_ERROR(Start(device));
    return &device;
  }
  return absl::FailedPreconditionError(Sprintf(
      "%s sees %d Vulkan devices, and none %s; check its driver, and its access to /dev/dri, "
      "which under systemd the daemon gets from the drop-in gpu.conf",
      program_invocation_short_name, devices.size(), description));
}

}  // namespace

absl::StatusOr<Device*> Device::Open(uint32_t index) {
  return OpenFirst([index](size_t each, const Device&) { return each == index; },
                   Sprintf("is number %d", index));
}

absl::StatusOr<Device*> Device::Open(const VulkanMemory& memory) {
  const auto same = [&memory](size_t, const Device& device) {
    return device.identity.device_uuid == memory.device_uuid &&
           device.identity.driver_uuid == memory.driver_uuid;
  };
  return OpenFirst(same, "has this memory's device and driver UUIDs");
}

absl::Status Check(VkResult result, const char* call) {
  switch (result) {
    case VK_SUCCESS:
      return absl::OkStatus();
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      return absl::ResourceExhaustedError(Sprintf("%s: out of memory", call));
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return absl::FailedPreconditionError(
          "there is no Vulkan 1.1 driver; install the GPU's, or mesa-vulkan-drivers");
    case VK_ERROR_EXTENSION_NOT_PRESENT:
      return absl::FailedPreconditionError("the Vulkan driver lacks VK_KHR_external_memory_fd");
    default:
      return absl::InternalError(Sprintf("%s gave VkResult %d", call, result));
  }
}

}  // namespace tensorbroker::vulkan
