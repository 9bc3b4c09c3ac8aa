include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/tensorbroker-targets.cmake)
