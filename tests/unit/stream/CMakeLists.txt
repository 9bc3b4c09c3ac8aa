tensorbroker_test(stream_test
  SOURCES biased_mutex_test.cc light_mutex_test.cc protocol_test.cc LIBRARIES tensorbroker_shm)
