pkg_check_modules(GStreamer REQUIRED IMPORTED_TARGET GLOBAL gstreamer-video-1.0>=1.18)
pkg_check_modules(GStreamerPlugin REQUIRED IMPORTED_TARGET GLOBAL
  gstreamer-allocators-1.0 gstreamer-audio-1.0 gstreamer-base-1.0)

# Layouts to and from GStreamer's video formats, for both of the following.
add_library(tensorbroker_gst_video OBJECT video.cc)
tensorbroker_hide_symbols(tensorbroker_gst_video)
target_link_libraries(tensorbroker_gst_video PUBLIC tensorbroker tensorbroker_shm PkgConfig::GStreamer)

# For applications: tensorbroker/gstreamer.h. Once installed, it finds GStreamer under a name of its
# own, since an application may have a PkgConfig::GStreamer with other modules in it.
tensorbroker_integration(gstreamer
  SOURCES sample.cc $<TARGET_OBJECTS:tensorbroker_gst_video>
  LIBRARIES $<BUILD_INTERFACE:PkgConfig::GStreamer> $<INSTALL_INTERFACE:PkgConfig::tensorbroker_gst>)

# The plugin. GStreamer takes its name from the file's.
add_library(gsttensorbroker MODULE
  clock.cc element.cc importer.cc latency.cc media_format.cc memory.cc metas.cc origin.cc packet.cc
  peer_text.cc plugin.cc pool.cc receiver.cc sender.cc sink.cc sink_caps.cc sink_stream.cc source.cc
  source_stream.cc timeline.cc)
set_target_properties(gsttensorbroker PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gstreamer-1.0 INSTALL_RPATH $ORIGIN/..)
tensorbroker_hide_symbols(gsttensorbroker)
target_compile_definitions(gsttensorbroker PRIVATE TENSORBROKER_VERSION="${PROJECT_VERSION}")
target_link_libraries(gsttensorbroker PRIVATE
  tensorbroker_gst_video PkgConfig::GStreamerPlugin)
pkg_check_modules(GStreamerAnalytics IMPORTED_TARGET GLOBAL gstreamer-analytics-1.0)
if(GStreamerAnalytics_FOUND)
  target_link_libraries(gsttensorbroker PRIVATE PkgConfig::GStreamerAnalytics)
  target_compile_definitions(gsttensorbroker PRIVATE GST_USE_UNSTABLE_API)
endif()
target_sources(gsttensorbroker PRIVATE
  $<IF:$<BOOL:${GStreamerAnalytics_FOUND}>,analytics.cc,no_analytics.cc>
  $<IF:$<VERSION_GREATER_EQUAL:${GStreamerAnalytics_VERSION},1.26>,tensor_meta.cc,no_tensor_meta.cc>)
install(TARGETS gsttensorbroker DESTINATION ${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0
        COMPONENT gstreamer)
