# How the shared libraries are made.

# Of the C++ libraries. It rises with any change of their ABI; see docs/compatibility.md.
set(TENSORBROKER_SOVERSION 2)
configure_file(${CMAKE_CURRENT_LIST_DIR}/exports.map.in ${PROJECT_BINARY_DIR}/exports.map @ONLY)

# tensorbroker_hide_symbols(TARGET): for code that goes into a shared library.
function(tensorbroker_hide_symbols target)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections)
endfunction()

# tensorbroker_cxx_library(TARGET NAME): makes the shared library TARGET into tensorbroker::NAME,
# which exports its API and nothing else.
function(tensorbroker_cxx_library target name)
  add_library(tensorbroker::${name} ALIAS ${target})
  tensorbroker_hide_symbols(${target})
  set(exports ${PROJECT_BINARY_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} LINK_DEPENDS ${exports}
    SOVERSION ${TENSORBROKER_SOVERSION} VERSION ${TENSORBROKER_SOVERSION}.${PROJECT_VERSION})
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports},--exclude-libs,ALL,-Bsymbolic-functions,--gc-sections)
endfunction()

# tensorbroker_embed_client(TARGET [ARCHIVE...]): puts the whole client into the shared library
# TARGET. If there are private archives, the named ones come before the system's shared libraries,
# which are then not needed.
function(tensorbroker_embed_client target)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:tensorbroker_objects>
    $<TARGET_OBJECTS:tensorbroker_shm> $<TARGET_OBJECTS:tensorbroker_lite_proto>)
  if(TENSORBROKER_PRIVATE_ARCHIVES)
    list(TRANSFORM ARGN PREPEND ${TENSORBROKER_PRIVATE_ARCHIVES}/)
    target_link_libraries(${target} PRIVATE ${ARGN})
  endif()
  target_link_libraries(${target} PRIVATE tensorbroker_lite_proto PkgConfig::nghttp2
                        ${TENSORBROKER_YUV_ARCHIVE})
  # Its threads and its fork handlers outlast a dlclose.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete,--gc-sections)
endfunction()

# tensorbroker_integration(NAME SOURCES file... LIBRARIES target...): the library tensorbroker::NAME,
# with its headers in include/. It installs as the component NAME, which is also its name for
# find_package(tensorbroker COMPONENTS NAME).
function(tensorbroker_integration name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  set(target tensorbroker_${name})
  add_library(${target} SHARED ${arg_SOURCES})
  tensorbroker_cxx_library(${target} ${name})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(${target} PUBLIC tensorbroker ${arg_LIBRARIES} PRIVATE tensorbroker_shm)

  install(TARGETS ${target} EXPORT tensorbroker-${name} COMPONENT ${name})
  install(DIRECTORY include/ TYPE INCLUDE COMPONENT ${name})
  install(EXPORT tensorbroker-${name} NAMESPACE tensorbroker:: COMPONENT ${name}
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tensorbroker)
endfunction()
