# A user's project. It finds tensorbroker installed, or fetches it if REPOSITORY is set.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(tensorbroker GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(tensorbroker)
else()
  find_package(tensorbroker 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE tensorbroker::client)

foreach(component IN LISTS COMPONENTS)
  add_executable(${component} component.cc)
  target_compile_definitions(${component} PRIVATE WITH_${component})
  target_link_libraries(${component} PRIVATE tensorbroker::${component})
endforeach()
