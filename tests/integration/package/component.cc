// Calls one optional library and the API that it is for, with only the former's target linked.

#if defined(WITH_gstreamer)
#include <tensorbroker/gstreamer.h>
int main() {
  gst_init(nullptr, nullptr);
  return absl::IsInvalidArgument(tensorbroker::WrapSample(nullptr).status()) ? 0 : 1;
}
#elif defined(WITH_opencl)
#include <tensorbroker/opencl.h>
int main() {
  clRetainCommandQueue(nullptr);
  return absl::IsInvalidArgument(tensorbroker::ClImporter::Create(nullptr).status()) ? 0 : 1;
}
#elif defined(WITH_vulkan)
#include <tensorbroker/vulkan.h>
int main() {
  vkDestroyInstance(nullptr, nullptr);
  return absl::IsInvalidArgument(tensorbroker::VulkanImporter::Create({}, {}).status()) ? 0 : 1;
}
#endif
