tensorbroker_test(cli_files_test SOURCES model_file_test.cc tensor_file_test.cc
                  LIBRARIES tensorbroker_files)
target_compile_definitions(cli_files_test PRIVATE CLI_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data/")
