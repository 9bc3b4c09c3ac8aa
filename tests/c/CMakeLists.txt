# The C API. foreign/ needs another compiler, so foreign/check builds it.
tensorbroker_test(c_test
  SOURCES abi_test.cc arguments_test.cc batch_test.cc dlpack_test.cc forward_test.cc patterns_test.cc
          service_test.cc streams_test.cc tensors_test.cc strict.c version_1.c
  LIBRARIES tensorbroker_test_support tensorbroker::c)
set_target_properties(c_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(c_test PRIVATE
  "$<$<COMPILE_LANGUAGE:C>:-pedantic;-Werror;-Wstrict-prototypes>")
# In one unity file, the frozen declarations would meet the header's.
set_source_files_properties(version_1.c PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(c_test PRIVATE
  C_TEST_HEADER="${PROJECT_SOURCE_DIR}/client/c/include/tensorbroker/c.h"
  C_TEST_LIBRARY="$<TARGET_FILE:tensorbroker_c>")
if(TENSORBROKER_EXAMPLES)
  add_dependencies(c_test example_c_stream)
  target_compile_definitions(c_test PRIVATE C_TEST_EXAMPLE="example_c_stream")
endif()

# It replaces operator new, as the sanitizers do.
if(NOT TENSORBROKER_SANITIZE)
  tensorbroker_test(c_memory_test
    SOURCES memory_test.cc LIBRARIES tensorbroker_test_support tensorbroker::c)
endif()
