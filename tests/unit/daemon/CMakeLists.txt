tensorbroker_test(daemon_test
  SOURCES config_test.cc headroom_test.cc journal_test.cc ledger_test.cc stored_data_test.cc workers_test.cc
  LIBRARIES tensorbroker_daemon)
target_compile_definitions(daemon_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

tensorbroker_test(object_store_test SOURCES object_store_test.cc LIBRARIES tensorbroker_daemon)
target_link_options(object_store_test PRIVATE LINKER:--wrap=fstatfs)
