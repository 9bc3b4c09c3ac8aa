# The generated messages and stubs, and their conversion to and from the C++ types. The library has
# a copy of its own for Protobuf lite, which it hides.

# Generating alone, for tools that read the headers and link nothing.
add_custom_target(tensorbroker_generate)
file(GLOB_RECURSE protos CONFIGURE_DEPENDS *.proto)

# tensorbroker_proto(TARGET [LITE] [MESSAGES path...] [SERVICES path...]). Paths are from this
# folder, and without ".proto".
function(tensorbroker_proto target)
  cmake_parse_arguments(arg "LITE" "" "MESSAGES;SERVICES" ${ARGN})
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  set(runtime "")
  if(arg_LITE)
    set(folder ${folder}_lite)
    set(runtime lite:)
  endif()
  file(MAKE_DIRECTORY ${folder})
  foreach(path IN LISTS arg_MESSAGES arg_SERVICES)
    set(outputs ${folder}/${path}.pb.cc ${folder}/${path}.pb.h)
    set(plugin "")
    if(path IN_LIST arg_SERVICES)
      list(APPEND outputs ${folder}/${path}.grpc.pb.cc ${folder}/${path}.grpc.pb.h)
      set(plugin --grpc_out=${folder} --plugin=protoc-gen-grpc=${TENSORBROKER_GRPC_PLUGIN})
    endif()
    # Protobuf 3.12 needs the flag for `optional`, and later ones ignore it.
    add_custom_command(OUTPUT ${outputs} DEPENDS ${protos}
      COMMAND ${TENSORBROKER_PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${runtime}${folder}
              --experimental_allow_proto3_optional ${plugin}
              ${CMAKE_CURRENT_SOURCE_DIR}/${path}.proto)
    set_source_files_properties(${outputs} PROPERTIES
      COMPILE_OPTIONS "-w;$<$<CONFIG:Release>:-O1>" SKIP_UNITY_BUILD_INCLUSION ON)
    list(APPEND all_outputs ${outputs})
  endforeach()
  add_custom_target(${target}_generate DEPENDS ${all_outputs})
  add_dependencies(tensorbroker_generate ${target}_generate)
  add_library(${target} STATIC ${all_outputs})
  add_dependencies(${target} tensorbroker_generate)
  target_include_directories(${target} SYSTEM PUBLIC ${folder})
  if(arg_LITE)
    target_link_libraries(${target} PUBLIC protobuf::libprotobuf-lite)
  else()
    target_link_libraries(${target} PUBLIC protobuf::libprotobuf gRPC::grpc++)
  endif()
endfunction()

# tensorbroker_ready_messages(TARGET path...): adds ready_messages.cc, filled in with each message of
# these files. A message readies the types of its fields, which covers the nested messages.
function(tensorbroker_ready_messages target)
  foreach(path IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path}.proto)
    string(APPEND includes "#include \"${path}.pb.h\"\n")
    file(READ ${path}.proto text)
    string(REGEX REPLACE ".*\npackage ([^;]+);.*" "\\1" package "${text}")
    string(REPLACE . :: namespace ${package})
    string(REGEX MATCHALL "\nmessage [A-Za-z0-9_]+" messages "${text}")
    foreach(message IN LISTS messages)
      string(REPLACE "\nmessage " "" name ${message})
      string(APPEND calls "  std::ignore = ${namespace}::${name}::default_instance();\n")
    endforeach()
  endforeach()
  configure_file(ready_messages.cc.in ready_messages.cc @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/ready_messages.cc)
endfunction()

set(shared layout_text tensorbroker/v1/common tensorbroker/v1/layout tensorbroker/v1/link)
tensorbroker_proto(tensorbroker_proto MESSAGES ${shared} SERVICES tensorbroker/v1/broker)
set(lite ${shared} tensorbroker/v1/broker tensorbroker/v1/metadata)
tensorbroker_proto(tensorbroker_lite_proto LITE MESSAGES ${lite})
tensorbroker_ready_messages(tensorbroker_lite_proto ${lite})
tensorbroker_hide_symbols(tensorbroker_lite_proto)
foreach(target tensorbroker_proto tensorbroker_lite_proto)
  target_sources(${target} PRIVATE layout_codec.cc wire.cc)
  target_link_libraries(${target} PUBLIC tensorbroker_shm)
endforeach()
set_source_files_properties(wire.cc PROPERTIES
  COMPILE_DEFINITIONS TENSORBROKER_VERSION="${PROJECT_VERSION}" SKIP_UNITY_BUILD_INCLUSION ON)

tensorbroker_proto(tensorbroker_health_proto SERVICES grpc/health/v1/health)
tensorbroker_proto(tensorbroker_admin_proto SERVICES tensorbroker/v1/admin)
tensorbroker_proto(tensorbroker_daemon_proto MESSAGES tensorbroker/v1/config tensorbroker/v1/state)
target_link_libraries(tensorbroker_admin_proto PUBLIC tensorbroker_proto)
target_link_libraries(tensorbroker_daemon_proto PUBLIC tensorbroker_proto)
