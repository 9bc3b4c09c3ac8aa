# The generated messages and stubs, and their conversion to and from the C++ types.

# Generating alone, for tools that read the headers and link nothing.
add_custom_target(tensorbroker_generate)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
find_program(TENSORBROKER_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
file(GLOB protos CONFIGURE_DEPENDS tensorbroker/v1/*.proto)

# tensorbroker_proto(TARGET [ROOT dir] [MESSAGES path...] [SERVICES path...]). Paths are from the
# root, by default this folder, and without ".proto".
function(tensorbroker_proto target)
  cmake_parse_arguments(arg "" "ROOT" "MESSAGES;SERVICES" ${ARGN})
  if(NOT arg_ROOT)
    set(arg_ROOT ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  foreach(path IN LISTS arg_MESSAGES arg_SERVICES)
    set(outputs ${generated}/${path}.pb.cc ${generated}/${path}.pb.h)
    set(plugin "")
    if(path IN_LIST arg_SERVICES)
      list(APPEND outputs ${generated}/${path}.grpc.pb.cc ${generated}/${path}.grpc.pb.h)
      set(plugin --grpc_out=${generated} --plugin=protoc-gen-grpc=${TENSORBROKER_GRPC_PLUGIN})
    endif()
    add_custom_command(OUTPUT ${outputs} DEPENDS ${protos}
      COMMAND ${Protobuf_PROTOC_EXECUTABLE} -I${arg_ROOT} --cpp_out=${generated}
              ${plugin} ${arg_ROOT}/${path}.proto)
    set_source_files_properties(${outputs} PROPERTIES
      COMPILE_OPTIONS "-w;-O1" SKIP_UNITY_BUILD_INCLUSION ON)
    list(APPEND all_outputs ${outputs})
  endforeach()
  add_custom_target(${target}_generate DEPENDS ${all_outputs})
  add_dependencies(tensorbroker_generate ${target}_generate)
  add_library(${target} STATIC ${all_outputs})
  add_dependencies(${target} tensorbroker_generate)
  target_link_libraries(${target} PUBLIC tensorbroker_proto_headers)
endfunction()

# For code that finds the symbols elsewhere: a process must hold each descriptor once.
add_library(tensorbroker_proto_headers INTERFACE)
target_include_directories(tensorbroker_proto_headers SYSTEM INTERFACE ${generated})
target_link_libraries(tensorbroker_proto_headers INTERFACE protobuf::libprotobuf gRPC::grpc++)
add_dependencies(tensorbroker_proto_headers tensorbroker_generate)

find_path(TENSORBROKER_GRPC_PROTOS grpc/health/v1/health.proto PATHS /usr/share/grpc-proto
          NO_CMAKE_FIND_ROOT_PATH REQUIRED)
tensorbroker_proto(tensorbroker_health_proto
  ROOT ${TENSORBROKER_GRPC_PROTOS} SERVICES grpc/health/v1/health)

tensorbroker_proto(tensorbroker_admin_proto SERVICES tensorbroker/v1/admin)
tensorbroker_proto(tensorbroker_daemon_proto MESSAGES tensorbroker/v1/config tensorbroker/v1/state)

tensorbroker_proto(tensorbroker_proto
  MESSAGES tensorbroker/v1/common tensorbroker/v1/layout tensorbroker/v1/link
  SERVICES tensorbroker/v1/broker)
target_sources(tensorbroker_proto PRIVATE layout_codec.cc wire.cc)
target_link_libraries(tensorbroker_proto PUBLIC tensorbroker_shm)
set_source_files_properties(wire.cc PROPERTIES
  COMPILE_DEFINITIONS TENSORBROKER_VERSION="${PROJECT_VERSION}" SKIP_UNITY_BUILD_INCLUSION ON)
