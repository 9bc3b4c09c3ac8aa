# It needs the last release's programs, so scripts/check-release runs it and ctest does not.
add_executable(upgrade_test EXCLUDE_FROM_ALL upgrade_test.cc)
target_compile_options(upgrade_test PRIVATE ${test_options})
target_link_libraries(upgrade_test PRIVATE tensorbroker_test_support GTest::gmock_main)
