find_package(iceoryx_posh CONFIG REQUIRED)
find_program(TENSORBROKER_ROUDI iox-roudi REQUIRED)

if(NOT TENSORBROKER_TESTS)
  add_subdirectory(../support support)
endif()

# A new section is one more file that defines a Section; see harness.h.
file(GLOB sections CONFIGURE_DEPENDS *_section.cc)
if(NOT TENSORBROKER_OPENCL)
  list(FILTER sections EXCLUDE REGEX "/opencl_section.cc$")
endif()
if(NOT TENSORBROKER_GSTREAMER)
  list(FILTER sections EXCLUDE REGEX gstreamer_section)
endif()
add_executable(tensorbroker_bench ${sections}
  bare_server.cc child.cc floor_topic.cc footprint.cc harness.cc iceoryx_topic.cc main.cc roles.cc
  servers.cc team.cc tensorbroker_topic.cc)
target_link_libraries(tensorbroker_bench PRIVATE
  tensorbroker tensorbroker_admin_proto tensorbroker_test_processes iceoryx_posh::iceoryx_posh)
if(TENSORBROKER_OPENCL)
  target_link_libraries(tensorbroker_bench PRIVATE tensorbroker::opencl)
endif()
target_compile_definitions(tensorbroker_bench PRIVATE TENSORBROKER_ROUDI="${TENSORBROKER_ROUDI}")
add_executable(tensorbroker_hops hops.cc)
target_link_libraries(tensorbroker_hops PRIVATE tensorbroker ${CMAKE_DL_LIBS})
add_dependencies(tensorbroker_bench tbctl tensorbroker_hops)
if(TENSORBROKER_GSTREAMER)
  target_link_libraries(tensorbroker_bench PRIVATE PkgConfig::GStreamer)
  add_dependencies(tensorbroker_bench gsttensorbroker)
endif()

add_custom_target(tensorbroker_other_linters)  # For scripts/lint, whether or not there is cargo.
add_subdirectory(iceoryx2)
option(TENSORBROKER_BENCH_ICEORYX2 "Build that peer too, which takes minutes and downloads crates" OFF)
if(TENSORBROKER_BENCH_ICEORYX2 AND TARGET iceoryx2_peer)
  add_dependencies(tensorbroker_bench iceoryx2_peer)
  target_compile_definitions(tensorbroker_bench PRIVATE TENSORBROKER_ICEORYX2="${iceoryx2_peer}")
  set(iceoryx2_side [["iceoryx2":[0-9.]+,]])
endif()

if(TENSORBROKER_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(TENSORBROKER_BENCH_PYTHON "" CACHE FILEPATH "A Python with NumPy and iceoryx2, if not the build's")
  if(NOT TENSORBROKER_BENCH_PYTHON)
    set(TENSORBROKER_BENCH_PYTHON ${Python_EXECUTABLE})
  endif()
  set(command "env PYTHONPATH='${PROJECT_BINARY_DIR}/python' '${TENSORBROKER_BENCH_PYTHON}'")
  set_source_files_properties(pipeline_section.cc python_section.cc recorder_section.cc
    PROPERTIES COMPILE_DEFINITIONS
    "TENSORBROKER_PYTHON=\"${command}\";TENSORBROKER_SCRIPTS=\"${CMAKE_CURRENT_SOURCE_DIR}\"")
  add_dependencies(tensorbroker_bench tensorbroker_python)
endif()

if(TENSORBROKER_TESTS)
  # These are counts and not times, so a test may require them.
  add_test(NAME Bench.AFrameCostsNoSystemCallOrAllocation
           COMMAND tensorbroker_bench --quick --check per_frame)
  add_test(NAME Bench.QuickRunPrintsItsJson COMMAND tensorbroker_bench --quick --json)
  add_test(NAME Bench.ServiceSectionsRun
           COMMAND tensorbroker_bench --quick restart scale large_neighbour tenfold fan_out
                   request_reply subscribe_all join_churn readers large_set steadiness pipeline crops
                   service_crowd uneven_work)
  set_tests_properties(Bench.ServiceSectionsRun PROPERTIES RUN_SERIAL ON TIMEOUT 600)
  string(CONCAT sides
    [[{"tensorbroker":[0-9.]+,"iceoryx":[0-9.]+,]] "${iceoryx2_side}" [["floor":[0-9.]+,]])
  set_tests_properties(Bench.QuickRunPrintsItsJson PROPERTIES RUN_SERIAL ON TIMEOUT 600
    FAIL_REGULAR_EXPRESSION "tensorbroker_bench: "
    PASS_REGULAR_EXPRESSION "\"poll_rtt_ns\":${sides}.*\"sleep_rtt_ns\":${sides}")
endif()
