tensorbroker_test(broker_test
  SOURCES access_rules_test.cc admin_test.cc adoption_test.cc batch_test.cc broken_peer_test.cc
          buffers_test.cc calls_test.cc crashes_test.cc delivery_test.cc driver_pool_test.cc
          fork_test.cc private_pages_test.cc frame_path_test.cc free_memory_test.cc healing_test.cc health_test.cc
          huge_pages_test.cc isolation_test.cc lifecycle_test.cc limits_test.cc metadata_test.cc
          pools_test.cc prefix_subscriber_test.cc resets_test.cc resident_test.cc restart_test.cc
          room_test.cc sandbox_test.cc scarcity_test.cc service_crash_test.cc service_memory_test.cc
          service_cli_test.cc service_listing_test.cc
          service_test.cc shutdown_test.cc stream_roles.cc streams_test.cc takeover_test.cc
          tensor_sharing_test.cc threads_test.cc waits_test.cc window_test.cc
  LIBRARIES tensorbroker_test_roles tensorbroker_health_proto)
add_dependencies(broker_test tbctl)

tensorbroker_test(forward_test
  SOURCES forward_chain_test.cc forward_test.cc story_test.cc stream_roles.cc
  LIBRARIES tensorbroker_test_roles)

add_test(NAME Package.WorksFromOutsideTheCheckout
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check ${PROJECT_BINARY_DIR})
if(NOT TENSORBROKER_SANITIZE)
  add_test(NAME Libraries.ExportOnlyTheirApiAndLoadNoGrpc
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports-check ${PROJECT_BINARY_DIR}
                   $<$<BOOL:${TENSORBROKER_PRIVATE_ARCHIVES}>:private>)
  add_test(NAME Headers.RefuseCxx17AndAnotherAbseil
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/requirements-check ${PROJECT_BINARY_DIR}
                   ${CMAKE_CXX_COMPILER})
  # ASan keeps the statics of functions that the linker drops.
  add_test(NAME Libraries.MakeNoStaticUnderALock
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/statics-check ${PROJECT_BINARY_DIR})
endif()
add_test(NAME Time.UptimePassesTwoToThe31And32Milliseconds
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/uptime-check ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(Package.WorksFromOutsideTheCheckout Time.UptimePassesTwoToThe31And32Milliseconds
  PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1500 COST 100)

# It replaces operator new, as the sanitizers do.
if(NOT TENSORBROKER_SANITIZE)
  tensorbroker_test(full_heap_test SOURCES full_heap_test.cc LIBRARIES tensorbroker_test_support)
endif()

tensorbroker_test(cli_test SOURCES cli_tbctl_test.cc LIBRARIES tensorbroker_test_support)
target_compile_definitions(cli_test PRIVATE CLI_TEST_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(cli_test tbctl)

if(TENSORBROKER_OPENCL)
  tensorbroker_test(opencl_test
    SOURCES opencl_test.cc
    LIBRARIES tensorbroker_test_roles tensorbroker::opencl ${CMAKE_DL_LIBS})
endif()

if(TENSORBROKER_VULKAN)
  tensorbroker_test(vulkan_test
    SOURCES vulkan_test.cc
    LIBRARIES tensorbroker_test_roles tensorbroker::vulkan ${CMAKE_DL_LIBS})
endif()
