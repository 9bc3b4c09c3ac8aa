add_executable(tensorbroker_chaos calling.cc conductor.cc holding.cc main.cc streaming.cc worker.cc)
target_compile_options(tensorbroker_chaos PRIVATE ${no_coverage})
target_link_libraries(tensorbroker_chaos PRIVATE tensorbroker_test_support absl::flags_parse)

set(kills 150)
if(TENSORBROKER_SANITIZE)
  set(kills 25)  # A process then takes many times as long to start.
endif()
add_test(NAME Chaos.NothingIsTornLostOrLeaked COMMAND tensorbroker_chaos --seed=1 --kills=${kills})
add_test(NAME Chaos.StreamsHealWithNoStore
         COMMAND tensorbroker_chaos --seed=1 --kills=${kills} --nostore)
set_tests_properties(Chaos.NothingIsTornLostOrLeaked Chaos.StreamsHealWithNoStore
                     PROPERTIES TIMEOUT 600 COST 50)
