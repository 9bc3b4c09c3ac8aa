find_package(CLI11 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(stb REQUIRED IMPORTED_TARGET GLOBAL stb)

# Files to tensors and back. It needs no daemon.
add_library(tensorbroker_files STATIC
  files/file_io.cc files/npy.cc files/npy_header.cc files/picture.cc files/picture_metadata.cc
  files/tensor_file.cc)
target_link_libraries(tensorbroker_files
  PUBLIC tensorbroker tensorbroker_shm PRIVATE PkgConfig::stb ZLIB::ZLIB)

# A new command is a function in a file of its own, and its flags in main.cc.
add_executable(tbctl
  admin_client.cc context.cc doctor.cc listings.cc main.cc names.cc output.cc pub.cc show.cc
  stop_signal.cc sub.cc)
target_link_libraries(tbctl PRIVATE tensorbroker_files tensorbroker_admin_proto CLI11::CLI11)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 is slow to optimise.
