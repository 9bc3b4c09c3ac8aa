tensorbroker_test(broker_test
  SOURCES admin_test.cc broken_peer_test.cc buffers_test.cc crashes_test.cc isolation_test.cc
          lifecycle_test.cc limits_test.cc restart_test.cc stream_roles.cc streams_test.cc
          tensor_sharing_test.cc
  LIBRARIES tensorbroker_test_roles)
