# Has ctest run the Python tests, which are in client/python/tests.

set(python ${TENSORBROKER_PYTEST})
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python
                TENSORBROKER_PROMETHEUS=${TENSORBROKER_PROMETHEUS})

if(TENSORBROKER_SANITIZE OR TENSORBROKER_FUZZ)  # The linter's build has the second alone.
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Embed)
  add_executable(sanitized_python sanitized_python.cc)
  target_link_libraries(sanitized_python PRIVATE Python::Python)
  # It lies in a virtual environment that has the packages of TENSORBROKER_PYTEST's.
  set_target_properties(sanitized_python PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)
  cmake_path(SET venv NORMALIZE ${TENSORBROKER_PYTEST}/../..)
  foreach(part lib pyvenv.cfg)
    file(CREATE_LINK ${venv}/${part} ${CMAKE_CURRENT_BINARY_DIR}/${part} SYMBOLIC)
  endforeach()
  set(python sanitized_python)
  list(APPEND environment PYTHONMALLOC=malloc)  # ASan cannot see into Python's own allocator.
endif()

function(add_pytest name)
  add_test(NAME Python.${name} COMMAND ${python} -m pytest ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(Python.${name} PROPERTIES TIMEOUT 1500 COST 100 ENVIRONMENT "${environment}")
endfunction()

add_pytest(Pytest)
add_pytest(Cuda tests/cuda/python_checks.py)
set_property(TEST Python.Cuda APPEND PROPERTY
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/cuda-stand-in)
if(NOT TENSORBROKER_SANITIZE)
  add_pytest(Commands -m "commands or large")
endif()
