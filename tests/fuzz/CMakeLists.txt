set(no_coverage -fno-sanitize=fuzzer-no-link -fno-sanitize-coverage=inline-8bit-counters,pc-table)
add_library(tensorbroker_fuzzer OBJECT fuzzer.cc)
target_compile_options(tensorbroker_fuzzer PRIVATE ${no_coverage})
target_link_options(tensorbroker_fuzzer INTERFACE -fsanitize=fuzzer)
add_custom_target(fuzzers)

# tensorbroker_fuzzer(NAME RUNS library...): NAME_fuzzer, and a test that tries RUNS inputs.
function(tensorbroker_fuzzer name runs)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE tensorbroker_fuzzer ${ARGN})
  add_dependencies(fuzzers ${name}_fuzzer)
  add_test(NAME Fuzz.${name} COMMAND ${name}_fuzzer -seed=1 -runs=${runs} -timeout=120 -verbosity=0
                                     -print_final_stats=1)
  set_tests_properties(Fuzz.${name} PROPERTIES TIMEOUT 600 LABELS fuzz)
endfunction()

tensorbroker_fuzzer(layout 10000 tensorbroker tensorbroker_proto)
tensorbroker_fuzzer(journal 1000 tensorbroker_daemon GTest::gmock)

# The library hides these, so the fuzzer has copies of its own.
tensorbroker_fuzzer(call 5000 tensorbroker_proto PkgConfig::nghttp2)
target_sources(call_fuzzer PRIVATE
  ${PROJECT_SOURCE_DIR}/client/src/fork.cc ${PROJECT_SOURCE_DIR}/client/src/session/grpc_channel.cc)
target_include_directories(call_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/client/include)

tensorbroker_fuzzer(npy 15000 tensorbroker_files)
tensorbroker_fuzzer(model 4000 tensorbroker_files)
tensorbroker_fuzzer(picture 3000 tensorbroker_files)
foreach(name npy model picture)
  target_compile_definitions(${name}_fuzzer PRIVATE SAMPLES="${PROJECT_SOURCE_DIR}/tests/unit/cli/data")
endforeach()

# The whole daemon but its main function.
add_library(tensorbroker_local_daemon STATIC local_daemon.cc
  $<FILTER:$<TARGET_OBJECTS:tensorbrokerd>,EXCLUDE,main.cc>)
target_link_libraries(tensorbroker_local_daemon PUBLIC
  tensorbroker tensorbroker_daemon tensorbroker_health_proto gRPC::grpc++_reflection)
foreach(name board link seat)
  tensorbroker_fuzzer(${name} 10000 tensorbroker_local_daemon)
endforeach()

tensorbroker_fuzzer(caller 2000 tensorbroker_local_daemon)
tensorbroker_fuzzer(forward 2000 tensorbroker_local_daemon)
target_sources(forward_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/client/src/stream/notes.cc)

tensorbroker_fuzzer(broker 500 tensorbroker_local_daemon)
add_library(tensorbroker_call_scripts OBJECT broker_seeds.cc call_script.cc offered_files.cc)
target_compile_options(tensorbroker_call_scripts PRIVATE ${no_coverage})
target_link_libraries(tensorbroker_call_scripts PRIVATE tensorbroker tensorbroker_daemon)
target_link_libraries(broker_fuzzer PRIVATE tensorbroker_call_scripts)
