# What the daemon and the library agree on. No gRPC and no Protobuf here.
add_library(tensorbroker_shm STATIC text.cc)
tensorbroker_hide_symbols(tensorbroker_shm)
# The integrations link only these files. The rest of a batch would come too, with its start-up code.
set_source_files_properties(text.cc os/errors.cc os/per_process.cc os/seccomp.cc os/thread.cc
  os/unique_fd.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tensorbroker_shm PUBLIC include ${TENSORBROKER_GENERATED_HEADERS})
target_link_libraries(tensorbroker_shm PUBLIC
  absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::span absl::status
  absl::statusor absl::str_format absl::strings absl::time Boost::headers Threads::Threads)

add_subdirectory(cuda)
add_subdirectory(layout)
add_subdirectory(os)
add_subdirectory(service)
add_subdirectory(stream)
add_subdirectory(vulkan)
