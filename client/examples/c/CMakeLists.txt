add_executable(example_c_stream stream.c)
set_target_properties(example_c_stream PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(example_c_stream PRIVATE tensorbroker::c)
