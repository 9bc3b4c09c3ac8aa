pkg_check_modules(GStreamerCheck REQUIRED IMPORTED_TARGET gstreamer-check-1.0)

tensorbroker_test(gstreamer_test
  SOURCES dma_buf_test.cc launch_test.cc sample_test.cc sink_test.cc source_test.cc
  LIBRARIES tensorbroker_test_support tensorbroker_gstreamer PkgConfig::GStreamerCheck
            PkgConfig::GStreamerPlugin)
set_target_properties(gstreamer_test PROPERTIES UNITY_BUILD ON)
add_dependencies(gstreamer_test gsttensorbroker)
