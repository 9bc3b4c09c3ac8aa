tensorbroker_test(broker_test
  SOURCES admin_test.cc broken_peer_test.cc buffers_test.cc crashes_test.cc isolation_test.cc
          lifecycle_test.cc limits_test.cc restart_test.cc stream_roles.cc streams_test.cc
          tensor_sharing_test.cc
  LIBRARIES tensorbroker_test_roles)

tensorbroker_test(cli_test SOURCES cli_tbctl_test.cc)
target_compile_definitions(cli_test PRIVATE
  CLI_TEST_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" CLI_TEST_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(cli_test tbctl tensorbrokerd)
