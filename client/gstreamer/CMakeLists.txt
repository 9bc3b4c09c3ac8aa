pkg_check_modules(GStreamer REQUIRED IMPORTED_TARGET GLOBAL gstreamer-video-1.0>=1.18)
pkg_check_modules(GStreamerPlugin REQUIRED IMPORTED_TARGET GLOBAL
  gstreamer-allocators-1.0 gstreamer-base-1.0)

# For applications: tensorbroker/gstreamer.h.
add_library(tensorbroker_gstreamer SHARED sample.cc video.cc)
add_library(tensorbroker::gstreamer ALIAS tensorbroker_gstreamer)
set_target_properties(tensorbroker_gstreamer PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0)
target_include_directories(tensorbroker_gstreamer PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tensorbroker_gstreamer PUBLIC tensorbroker PkgConfig::GStreamer)

# The plugin. GStreamer takes its name from the file's.
add_library(gsttensorbroker MODULE
  element.cc inlet.cc memory.cc outlet.cc plugin.cc pool.cc sink.cc source.cc)
set_target_properties(gsttensorbroker PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gstreamer-1.0 CXX_VISIBILITY_PRESET hidden)
set_target_properties(gsttensorbroker tensorbroker_gstreamer PROPERTIES UNITY_BUILD ON)
target_compile_definitions(gsttensorbroker PRIVATE TENSORBROKER_VERSION="${PROJECT_VERSION}")
target_link_libraries(gsttensorbroker PRIVATE tensorbroker_gstreamer PkgConfig::GStreamerPlugin)

set_target_properties(tensorbroker_gstreamer PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(gsttensorbroker PROPERTIES INSTALL_RPATH $ORIGIN/..)
install(TARGETS tensorbroker_gstreamer COMPONENT gstreamer)
install(TARGETS gsttensorbroker DESTINATION ${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0
        COMPONENT gstreamer)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT gstreamer)
