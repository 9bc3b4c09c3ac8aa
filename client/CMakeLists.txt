# The client, compiled once for libtensorbroker and libtensorbroker_c.
add_library(tensorbroker_objects OBJECT
  src/client.cc src/fork.cc src/guard.cc src/interrupt.cc src/serialize.cc src/version.cc
  src/cuda/cuda.cc src/cuda/cuda_bytes.cc src/cuda/deferred.cc
  src/memory/broker_storage.cc src/memory/cuda_memory.cc src/memory/dma_buf_memory.cc
  src/memory/dma_buf_syncs.cc src/memory/host_mapping.cc src/memory/kept_fd.cc
  src/memory/mapped_buffer.cc src/memory/memfd_memory.cc src/memory/shared_buffer.cc
  src/memory/private_view.cc src/memory/vulkan_memory.cc
  src/patterns/prefix_subscriber.cc src/patterns/stream_set.cc src/patterns/stream_watch.cc
  src/patterns/time_join.cc
  src/service/assignment.cc src/service/call_slots.cc src/service/call_table.cc
  src/service/caller_core.cc src/service/channel.cc src/service/chunks.cc src/service/membership.cc
  src/service/message.cc src/service/peer.cc src/service/reply_pool.cc src/service/request_pool.cc
  src/service/server_core.cc src/service/service.cc src/service/spare_loan.cc
  src/session/connector.cc src/session/grpc_channel.cc src/session/link.cc src/session/rpc.cc
  src/session/session.cc src/session/spares.cc
  src/stream/attachment.cc src/stream/block.cc src/stream/frame.cc src/stream/frame_storage.cc
  src/stream/imported_slots.cc src/stream/loan_storage.cc src/stream/metadata_codec.cc
  src/stream/open_writes.cc src/stream/pool_upkeep.cc src/stream/publisher.cc
  src/stream/publisher_control.cc src/stream/publisher_data_path.cc src/stream/ready_signal.cc
  src/stream/receive_wait.cc src/stream/seat_list.cc src/stream/slot_storage.cc
  src/stream/stream_request.cc src/stream/subscriber.cc src/stream/subscriber_control.cc
  src/stream/subscriber_data_path.cc src/stream/subscriber_news.cc src/stream/subscriber_room.cc
  src/stream/cargo.cc src/stream/forwarder.cc src/stream/notes.cc src/stream/pins.cc
  src/stream/publisher_linger.cc src/stream/story.cc src/stream/subscriber_cargo.cc
  src/stream/loan_arrays.cc src/stream/shipment.cc src/stream/upstreams.cc)
tensorbroker_hide_symbols(tensorbroker_objects)
target_include_directories(tensorbroker_objects PRIVATE include)
target_link_libraries(tensorbroker_objects PRIVATE tensorbroker_lite_proto PkgConfig::nghttp2)
set_source_files_properties(src/version.cc PROPERTIES
  COMPILE_DEFINITIONS TENSORBROKER_VERSION="${PROJECT_VERSION}" SKIP_UNITY_BUILD_INCLUSION ON)

# libtensorbroker. Abseil is in its API, so that stays the system's.
add_library(tensorbroker SHARED)
tensorbroker_cxx_library(tensorbroker client)
tensorbroker_embed_client(tensorbroker libprotobuf-lite.a)
target_compile_features(tensorbroker PUBLIC cxx_std_20)
target_include_directories(tensorbroker PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/shm/include>
  $<BUILD_INTERFACE:${TENSORBROKER_GENERATED_HEADERS}>)
target_link_libraries(tensorbroker PUBLIC
  absl::inlined_vector absl::span absl::status absl::statusor absl::str_format absl::strings
  absl::time Threads::Threads)

add_subdirectory(src/tensor)
add_subdirectory(c)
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
