tensorbroker_test(stream_test
  SOURCES light_mutex_test.cc protocol_test.cc LIBRARIES tensorbroker_shm)
