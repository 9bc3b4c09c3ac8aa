foreach(example IN ITEMS camera holder preprocessor v4l2_camera verifier)
  add_executable(example_${example} ${example}.cc)
  target_link_libraries(example_${example} PRIVATE tensorbroker::client)
endforeach()
target_link_libraries(example_camera PRIVATE tensorbroker_files)
target_link_libraries(example_verifier PRIVATE tensorbroker_files)

add_subdirectory(c)
add_subdirectory(pipeline)
