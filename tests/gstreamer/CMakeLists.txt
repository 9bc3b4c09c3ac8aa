pkg_check_modules(GStreamerCheck REQUIRED IMPORTED_TARGET gstreamer-app-1.0 gstreamer-check-1.0)

set(plugin ${PROJECT_SOURCE_DIR}/client/gstreamer)
tensorbroker_test(gstreamer_test
  SOURCES dma_buf_test.cc formats_test.cc forward_test.cc import_test.cc launch_test.cc
          metas_test.cc packets_test.cc sample_test.cc sink_test.cc source_test.cc time_test.cc
          ${plugin}/element.cc ${plugin}/latency.cc ${plugin}/timeline.cc glib_leak.cc
  LIBRARIES tensorbroker_test_support tensorbroker_gstreamer PkgConfig::GStreamerCheck
            PkgConfig::GStreamerPlugin)
add_dependencies(gstreamer_test gsttensorbroker)
if(GStreamerAnalytics_FOUND)
  target_link_libraries(gstreamer_test PRIVATE PkgConfig::GStreamerAnalytics)
  target_compile_definitions(gstreamer_test PRIVATE GST_USE_UNSTABLE_API)
  target_sources(gstreamer_test PRIVATE analytics_test.cc
    $<$<VERSION_GREATER_EQUAL:${GStreamerAnalytics_VERSION},1.26>:tensor_meta_test.cc>)
endif()
