# The package, ready to import from build/python. The module uses no NumPy header, so one build
# serves every version of NumPy.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE installed_by_pip OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 3 CONFIG REQUIRED HINTS ${installed_by_pip})
set(package ${PROJECT_BINARY_DIR}/python/tensorbroker)

# This also builds nanobind's own sources, which our warnings are not for.
get_directory_property(our_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(tensorbroker_python NOMINSIZE NOSTRIP PROTECT_STACK NB_SUPPRESS_WARNINGS
  src/arguments.cc src/buffer.cc src/client.cc src/cuda.cc src/dlpack.cc src/indexing.cc
  src/layout.cc src/metadata.cc src/module.cc src/services.cc src/streams.cc src/tensors.cc)
set_target_properties(tensorbroker_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
target_compile_options(tensorbroker_python PRIVATE ${our_options})
target_link_libraries(tensorbroker_python PRIVATE tensorbroker)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensorbroker
     tensorbroker/*.py tensorbroker/*.pyi tensorbroker/py.typed)
foreach(source IN LISTS sources)
  configure_file(tensorbroker/${source} ${package}/${source} COPYONLY)
endforeach()

# What record, replay and bridge need to know of their messages.
set(schema ${package}/_commands/schema.binpb)
file(GLOB protos CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/tensorbroker/v1/*.proto)
add_custom_command(OUTPUT ${schema} DEPENDS ${protos}
  COMMAND ${TENSORBROKER_PROTOC} -I${PROJECT_SOURCE_DIR}/proto --descriptor_set_out=${schema}
          --include_imports --experimental_allow_proto3_optional tensorbroker/v1/bridge.proto)
add_custom_target(tensorbroker_python_schema DEPENDS ${schema})
add_dependencies(tensorbroker_python tensorbroker_python_schema)

# The programs, where a wheel has them.
add_dependencies(tensorbroker_python tensorbrokerd tbctl)
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)

# A wheel carries the library under its usual soname, so the loader gives a process one copy
# whether this package or the GStreamer plugin comes first.
if(SKBUILD)
  install(TARGETS tensorbroker_python DESTINATION tensorbroker COMPONENT python)
  install(FILES ${schema} DESTINATION tensorbroker/_commands COMPONENT python)
  install(TARGETS tensorbrokerd tbctl DESTINATION tensorbroker/bin COMPONENT python)
  install(FILES $<TARGET_FILE:tensorbroker> DESTINATION tensorbroker COMPONENT python
          RENAME $<TARGET_SONAME_FILE_NAME:tensorbroker>)
endif()
