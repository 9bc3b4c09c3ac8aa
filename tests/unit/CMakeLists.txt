add_subdirectory(tensor)
