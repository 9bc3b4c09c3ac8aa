# These run on a stand-in for NVIDIA's driver. scripts/test-gpu runs them on a real one.
add_library(cuda_stand_in SHARED
  stand_in/devices.cc stand_in/kernels.cc stand_in/memory.cc stand_in/streams.cc)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cuda-stand-in)
target_compile_options(cuda_stand_in PRIVATE ${test_options})
target_link_libraries(cuda_stand_in PRIVATE absl::status Threads::Threads)
configure_file(kernels.ptx ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kernels.ptx COPYONLY)

add_library(tensorbroker_test_gpu OBJECT gpu.cc)
target_compile_options(tensorbroker_test_gpu PRIVATE ${test_options})
target_link_libraries(tensorbroker_test_gpu PUBLIC tensorbroker_test_support ${CMAKE_DL_LIBS})

tensorbroker_test(cuda_test
  SOURCES c_test.cc helper_test.cc machines_test.cc memory_test.cc stand_in_test.cc streams_test.cc
  LIBRARIES tensorbroker_test_roles tensorbroker_test_gpu tensorbroker::c)
add_dependencies(cuda_test cuda_stand_in tbctl)

set(TENSORBROKER_CUDA_HEADERS "" CACHE PATH "The folder of NVIDIA's cuda.h, to check ours against")
if(TENSORBROKER_CUDA_HEADERS)
  add_library(cuda_header_check OBJECT header_check.cc)
  target_include_directories(cuda_header_check SYSTEM PRIVATE ${TENSORBROKER_CUDA_HEADERS})
  target_link_libraries(cuda_header_check PRIVATE absl::status)
endif()
