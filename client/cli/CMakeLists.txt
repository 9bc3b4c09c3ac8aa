find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json 3.9 CONFIG REQUIRED)
# One call for each, or CMake would look for a library in the others' folders first.
pkg_check_modules(jpeg REQUIRED IMPORTED_TARGET GLOBAL libjpeg)
pkg_check_modules(png REQUIRED IMPORTED_TARGET GLOBAL libpng)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET GLOBAL libzip>=1.6)

# Files to tensors and back. It needs no daemon.
add_library(tensorbroker_files STATIC
  files/colour.cc files/elements.cc files/exif.cc files/input_file.cc files/jpeg.cc files/json.cc
  files/model_file.cc files/npy.cc files/npy_header.cc files/npz.cc files/output_file.cc
  files/picture.cc files/pixels.cc files/png.cc files/safetensors.cc files/scales.cc
  files/shards.cc files/tensor_file.cc)
target_link_libraries(tensorbroker_files
  PUBLIC tensorbroker tensorbroker_shm
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::jpeg PkgConfig::png PkgConfig::zip)

# A new command is a function in a file of its own, and its flags in main.cc.
add_executable(tbctl
  admin_client.cc call.cc context.cc doctor.cc listings.cc main.cc models.cc names.cc output.cc
  progress_line.cc pub.cc python_commands.cc show.cc slowest_stage.cc stop_signal.cc sub.cc)
target_link_libraries(tbctl PRIVATE tensorbroker_files tensorbroker_admin_proto CLI11::CLI11)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 is slow to optimise.

# By pkg-config, since its CMake package also demands curl and civetweb's own.
pkg_check_modules(prometheus IMPORTED_TARGET prometheus-cpp-pull)
if(prometheus_FOUND)
  target_sources(tbctl PRIVATE metrics.cc service_metrics.cc stream_metrics.cc)
  target_link_libraries(tbctl PRIVATE PkgConfig::prometheus)
else()
  target_sources(tbctl PRIVATE no_metrics.cc)
endif()
