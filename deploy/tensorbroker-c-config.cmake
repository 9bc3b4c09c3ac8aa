include(${CMAKE_CURRENT_LIST_DIR}/tensorbroker-c-targets.cmake)
