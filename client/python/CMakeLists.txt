# The package, ready to import from build/python. The module uses no NumPy header, so one build
# serves every version of NumPy.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)
set(package ${PROJECT_BINARY_DIR}/python/tensorbroker)

Python_add_library(tensorbroker_python MODULE WITH_SOABI
  src/buffer.cc src/client.cc src/dlpack.cc src/layout.cc src/module.cc src/services.cc
  src/streams.cc src/tensors.cc)
# pybind11 is slow to compile, so it is read once and optimised little.
set_target_properties(tensorbroker_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON)
target_compile_options(tensorbroker_python PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
target_link_libraries(tensorbroker_python PRIVATE tensorbroker pybind11::headers)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensorbroker
     tensorbroker/*.py tensorbroker/*.pyi tensorbroker/py.typed)
foreach(source IN LISTS sources)
  configure_file(tensorbroker/${source} ${package}/${source} COPYONLY)
endforeach()

# A wheel carries the library under its usual soname, so the loader gives a process one copy
# whether this package or the GStreamer plugin comes first.
if(SKBUILD)
  install(TARGETS tensorbroker_python DESTINATION tensorbroker COMPONENT python)
  install(FILES $<TARGET_FILE:tensorbroker> DESTINATION tensorbroker COMPONENT python
          RENAME $<TARGET_SONAME_FILE_NAME:tensorbroker>)
endif()
