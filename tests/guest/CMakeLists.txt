# Here the tests that lack a device are skipped. scripts/test-guest runs those in QEMU.
pkg_check_modules(libdrm REQUIRED libdrm)
tensorbroker_test(memory_kinds_test
  SOURCES conformance_test.cc devices.cc import_test.cc sync_test.cc
  LIBRARIES tensorbroker_test_roles tensorbroker_test_gpu)
target_include_directories(memory_kinds_test SYSTEM PRIVATE ${libdrm_INCLUDE_DIRS})
target_compile_definitions(memory_kinds_test PRIVATE
  $<$<BOOL:${TENSORBROKER_VULKAN}>:TENSORBROKER_VULKAN>)
set_target_properties(memory_kinds_test PROPERTIES ENABLE_EXPORTS ON)  # Its own ioctl.
add_dependencies(memory_kinds_test cuda_stand_in tbctl)

if(TENSORBROKER_OPENCL)
  tensorbroker_test(opencl_dma_buf_test
    SOURCES opencl_dma_buf_test.cc
    LIBRARIES tensorbroker_test_roles tensorbroker::opencl ${CMAKE_DL_LIBS})
endif()
