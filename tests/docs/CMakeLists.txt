# The pages' C++. Their Python and config are run by client/python/tests/test_docs.py.
# The snippets are taken while configuring, so that clang-tidy finds them with nothing built.
find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} snippets.py)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/snippets.py ${PROJECT_BINARY_DIR}/snippets
  COMMAND_ERROR_IS_FATAL ANY)

tensorbroker_test(docs_test SOURCES snippets_test.cc LIBRARIES tensorbroker_test_support tensorbroker_test_gpu)
# Users copy the snippets into programs that are built like this.
target_compile_options(docs_test PRIVATE -Wall -Wextra -Werror)
add_dependencies(docs_test cuda_stand_in)
target_include_directories(docs_test PRIVATE ${PROJECT_BINARY_DIR}/snippets)
foreach(component GSTREAMER OPENCL VULKAN)
  if(TENSORBROKER_${component})
    string(TOLOWER tensorbroker::${component} library)
    target_link_libraries(docs_test PRIVATE ${library})
    target_compile_definitions(docs_test PRIVATE TENSORBROKER_${component})
  endif()
endforeach()
