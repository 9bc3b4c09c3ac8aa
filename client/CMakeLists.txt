# libtensorbroker. It holds all of shm and of the client's side of proto, so that a process which
# loads it twice over, say through a plugin, registers each Protobuf descriptor once.
add_library(tensorbroker SHARED
  $<TARGET_OBJECTS:tensorbroker_shm> $<TARGET_OBJECTS:tensorbroker_proto>)
add_library(tensorbroker::client ALIAS tensorbroker)
set_target_properties(tensorbroker PROPERTIES
  EXPORT_NAME client VERSION ${PROJECT_VERSION} SOVERSION 0)
target_compile_features(tensorbroker PUBLIC cxx_std_20)
target_include_directories(tensorbroker PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/shm/include>)
if(TENSORBROKER_PRIVATE_GRPC)
  include(${PROJECT_SOURCE_DIR}/cmake/private_grpc.cmake)
endif()
target_link_libraries(tensorbroker
  PUBLIC absl::inlined_vector absl::span absl::status absl::statusor absl::str_format
         absl::strings absl::time Threads::Threads
  PRIVATE tensorbroker_shm tensorbroker_proto absl::cleanup)
target_link_options(tensorbroker PRIVATE LINKER:-Bsymbolic-functions)
target_sources(tensorbroker PRIVATE
  src/broker_storage.cc src/client.cc src/mapped_buffer.cc src/shared_buffer.cc
  src/version.cc
  src/session/connector.cc src/session/fork.cc src/session/link.cc src/session/rpc.cc
  src/session/session.cc
  src/stream/frame.cc src/stream/frame_format.cc src/stream/open_writes.cc src/stream/pool_requests.cc
  src/stream/pool.cc src/stream/publisher.cc src/stream/publisher_core.cc
  src/stream/roster.cc src/stream/slot_storage.cc src/stream/subscriber.cc src/stream/subscriber_core.cc)
target_compile_definitions(tensorbroker PRIVATE TENSORBROKER_VERSION="${PROJECT_VERSION}")

add_subdirectory(src/tensor)
add_subdirectory(cli)
if(TENSORBROKER_GSTREAMER)
  add_subdirectory(gstreamer)
endif()
if(TENSORBROKER_VULKAN)
  add_subdirectory(vulkan)
endif()
if(TENSORBROKER_OPENCL)
  add_subdirectory(opencl)
endif()
if(TENSORBROKER_PYTHON)
  add_subdirectory(python)
endif()
if(TENSORBROKER_EXAMPLES)
  add_subdirectory(examples)
endif()
