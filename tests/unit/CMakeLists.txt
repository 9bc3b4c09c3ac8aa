add_subdirectory(tensor)
add_subdirectory(cli)
add_subdirectory(daemon)
add_subdirectory(stream)
