# Only the headers are needed: the loader is opened when Vulkan memory is first used.
if(TENSORBROKER_VULKAN)
  find_package(Vulkan REQUIRED)
  target_sources(tensorbroker_shm PRIVATE device.cc memory.cc)
  target_link_libraries(tensorbroker_shm PRIVATE Vulkan::Headers ${CMAKE_DL_LIBS})
else()
  target_sources(tensorbroker_shm PRIVATE absent.cc)
endif()
