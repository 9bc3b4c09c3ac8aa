# A user's project. It finds tensorbroker installed, or fetches it if REPOSITORY is set.
cmake_minimum_required(VERSION 3.22)
project(consumer C CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(tensorbroker GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(tensorbroker)
else()
  find_package(tensorbroker 0.1 REQUIRED COMPONENTS ${COMPONENTS})
  find_package(tensorbroker-c 0.2 REQUIRED)
endif()

add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE tensorbroker::client)

add_executable(c_consumer consumer.c)
target_link_libraries(c_consumer PRIVATE tensorbroker::c)

foreach(component IN LISTS COMPONENTS)
  add_executable(${component} component.cc)
  target_compile_definitions(${component} PRIVATE WITH_${component})
  target_link_libraries(${component} PRIVATE tensorbroker::${component})
endforeach()
