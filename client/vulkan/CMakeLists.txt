find_package(Vulkan REQUIRED)

tensorbroker_integration(vulkan SOURCES vulkan.cc LIBRARIES Vulkan::Vulkan)
