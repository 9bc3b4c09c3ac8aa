tensorbroker_test(daemon_test
  SOURCES config_test.cc journal_test.cc ledger_test.cc
  LIBRARIES tensorbroker_daemon)
target_compile_definitions(daemon_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
