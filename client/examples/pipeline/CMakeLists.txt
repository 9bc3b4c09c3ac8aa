add_executable(pipeline_preprocess preprocess.cc)
target_link_libraries(pipeline_preprocess PRIVATE tensorbroker::client)

set(TENSORBROKER_ONNXRUNTIME "" CACHE PATH "Where ONNX Runtime is installed, for pipeline_infer")
if(TENSORBROKER_ONNXRUNTIME)
  # By hand, because conda-forge's CMake target names the wrong include folder.
  find_path(TENSORBROKER_ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h REQUIRED
    HINTS ${TENSORBROKER_ONNXRUNTIME}/include PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  find_library(TENSORBROKER_ONNXRUNTIME_LIBRARY onnxruntime REQUIRED
    HINTS ${TENSORBROKER_ONNXRUNTIME}/lib)
  # Built only by name, so that a cached path that has gone stale breaks no other build.
  add_executable(pipeline_infer EXCLUDE_FROM_ALL infer.cc)
  target_include_directories(pipeline_infer SYSTEM PRIVATE ${TENSORBROKER_ONNXRUNTIME_HEADERS})
  target_link_libraries(pipeline_infer PRIVATE
    tensorbroker::client ${TENSORBROKER_ONNXRUNTIME_LIBRARY})
  # It needs the newer libstdc++ that lies beside it, which the linker does not look for.
  target_link_options(pipeline_infer PRIVATE LINKER:--allow-shlib-undefined)
endif()
