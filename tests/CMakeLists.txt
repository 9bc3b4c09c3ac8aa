find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

if(TENSORBROKER_SANITIZE)
  # ctest runs each program that is built here through this, though nothing is cross-compiled.
  set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_CURRENT_SOURCE_DIR}/sanitizers/watch)
  add_compile_definitions(TENSORBROKER_SANITIZED)
endif()

# Tests are many and short, so compiling them costs more than running them.
set(test_options -O0)

# tensorbroker_test(NAME SOURCES file... LIBRARIES target...): one GoogleTest program.
function(tensorbroker_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE ${test_options})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 180)
endfunction()

add_subdirectory(support)

# A daemon for tests that link the library.
add_library(tensorbroker_test_support STATIC support/test_daemon.cc)
target_compile_options(tensorbroker_test_support PRIVATE ${test_options})
target_link_libraries(tensorbroker_test_support
  PUBLIC tensorbroker tensorbroker_admin_proto tensorbroker_test_processes GTest::gmock)

# The same, with a main function that also runs roles.
add_library(tensorbroker_test_roles OBJECT support/roles_main.cc)
target_compile_options(tensorbroker_test_roles PRIVATE ${test_options})
target_link_libraries(tensorbroker_test_roles PUBLIC tensorbroker_test_support)

add_subdirectory(unit)
add_subdirectory(integration)
add_subdirectory(compatibility)
add_subdirectory(c)
add_subdirectory(cuda)
add_subdirectory(docs)
add_subdirectory(chaos)
add_subdirectory(guest)
add_subdirectory(model)
if(TENSORBROKER_FUZZ)
  add_subdirectory(fuzz)
endif()
if(TENSORBROKER_GSTREAMER)
  add_subdirectory(gstreamer)
endif()

set(TENSORBROKER_PYTEST "" CACHE FILEPATH "A Python with pytest, NumPy and grpcio, for ctest")
set(TENSORBROKER_PROMETHEUS "" CACHE PATH "The folder of prometheus and promtool, for ctest")
if(TENSORBROKER_PYTHON AND TENSORBROKER_PYTEST)
  add_subdirectory(python)
endif()
