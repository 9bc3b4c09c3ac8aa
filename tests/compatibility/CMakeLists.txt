# It needs an earlier release's programs, so scripts/test-compatibility runs it and ctest does not.
add_executable(released_peers_test EXCLUDE_FROM_ALL released_peers_test.cc)
target_compile_options(released_peers_test PRIVATE ${test_options})
target_link_libraries(released_peers_test PRIVATE tensorbroker_test_support GTest::gmock_main)
add_dependencies(released_peers_test tbctl)
