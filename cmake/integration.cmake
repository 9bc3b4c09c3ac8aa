# tensorbroker_integration(NAME SOURCES file... LIBRARIES target...): the library tensorbroker::NAME,
# with its headers in include/. It installs as the component NAME, which is also its name for
# find_package(tensorbroker COMPONENTS NAME).
function(tensorbroker_integration name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  set(target tensorbroker_${name})
  add_library(${target} SHARED ${arg_SOURCES})
  add_library(tensorbroker::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION 0 INSTALL_RPATH $ORIGIN)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(${target} PUBLIC tensorbroker ${arg_LIBRARIES})

  install(TARGETS ${target} EXPORT tensorbroker-${name} COMPONENT ${name})
  install(DIRECTORY include/ TYPE INCLUDE COMPONENT ${name})
  install(EXPORT tensorbroker-${name} NAMESPACE tensorbroker:: COMPONENT ${name}
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tensorbroker)
endfunction()
