# Gives libtensorbroker a gRPC of its own, which no other code in the process can see. The loader
# merges the singletons of every shared gRPC, even across versions and under RTLD_LOCAL, so with the
# system's, a Python process that also imports grpcio would crash.
foreach(name grpc++_unsecure grpc_unsecure gpr upb address_sorting)
  find_library(TENSORBROKER_ARCHIVE_${name} lib${name}.a REQUIRED)
  mark_as_advanced(TENSORBROKER_ARCHIVE_${name})
  # They come before the shared gRPC, which brings their dependencies and is then not needed.
  target_link_libraries(tensorbroker PRIVATE ${TENSORBROKER_ARCHIVE_${name}})
endforeach()
set(hidden ${CMAKE_CURRENT_LIST_DIR}/private_grpc.map)
target_link_options(tensorbroker PRIVATE LINKER:--exclude-libs,ALL LINKER:--version-script=${hidden})
set_property(TARGET tensorbroker APPEND PROPERTY LINK_DEPENDS ${hidden})
