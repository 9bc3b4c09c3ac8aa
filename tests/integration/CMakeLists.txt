tensorbroker_test(broker_test
  SOURCES buffers_test.cc streams_test.cc
  LIBRARIES tensorbroker_test_roles)
