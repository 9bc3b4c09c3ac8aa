cmake_minimum_required(VERSION 3.25)
project(tensorbroker VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Zero-copy tensors between the processes of one Linux board")

option(TENSORBROKER_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENSORBROKER_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TENSORBROKER_BENCH "Build the benchmark, which needs its peers" OFF)
option(TENSORBROKER_GSTREAMER "Build the GStreamer plugin and library" OFF)
option(TENSORBROKER_VULKAN "Support Vulkan memory, which needs its headers" ON)
option(TENSORBROKER_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/settings.cmake)
include(GNUInstallDirs)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf MODULE REQUIRED)
find_package(gRPC CONFIG REQUIRED)

add_subdirectory(shm)
add_subdirectory(proto)
add_subdirectory(daemon)
add_subdirectory(client)
add_subdirectory(deploy)

if(TENSORBROKER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TENSORBROKER_BENCH)
  add_subdirectory(tests/bench)
endif()
