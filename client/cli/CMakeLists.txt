find_package(CLI11 CONFIG REQUIRED)
pkg_check_modules(stb REQUIRED IMPORTED_TARGET GLOBAL stb)

# Files to tensors and back. It needs no daemon.
add_library(tensorbroker_files STATIC
  files/file_io.cc files/npy.cc files/npy_header.cc files/picture.cc files/tensor_file.cc)
target_link_libraries(tensorbroker_files PUBLIC tensorbroker PRIVATE PkgConfig::stb)
