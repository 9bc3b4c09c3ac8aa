foreach(example IN ITEMS camera holder preprocessor v4l2_camera verifier)
  add_executable(example_${example} ${example}.cc)
  target_link_libraries(example_${example} PRIVATE tensorbroker::client)
endforeach()
target_link_libraries(example_camera PRIVATE PkgConfig::stb)
target_link_libraries(example_verifier PRIVATE PkgConfig::stb)

add_subdirectory(c)
add_subdirectory(pipeline)
