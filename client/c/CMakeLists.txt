# libtensorbroker_c. Its ABI only ever grows, so its SOVERSION stays 1.
add_library(tensorbroker_c SHARED
  call.cc client.cc cuda.cc enums.cc export.cc frame.cc layout.cc mapping.cc metadata.cc
  options.cc publisher.cc service.cc sharing.cc subscriber.cc tensor.cc view.cc)
add_library(tensorbroker::c ALIAS tensorbroker_c)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tensorbroker_c PROPERTIES
  EXPORT_NAME c VERSION 1.${PROJECT_VERSION} SOVERSION 1 LINK_DEPENDS ${exports})
target_include_directories(tensorbroker_c PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# It has the client inside, and does not load libtensorbroker, whose Abseil is the system's.
tensorbroker_embed_client(tensorbroker_c libprotobuf-lite.a libabsl.a)
target_include_directories(tensorbroker_c PRIVATE ../include)
target_link_options(tensorbroker_c PRIVATE LINKER:--version-script=${exports})
