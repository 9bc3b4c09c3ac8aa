find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# tensorbroker_test(NAME SOURCES file... LIBRARIES target...): one GoogleTest program.
function(tensorbroker_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  # Tests are many and short, so compiling them costs more than running them.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 180)
endfunction()

add_subdirectory(unit)
add_subdirectory(integration)
add_subdirectory(model)
