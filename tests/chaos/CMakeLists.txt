add_executable(tensorbroker_chaos conductor.cc holding.cc main.cc streaming.cc worker.cc)
target_compile_options(tensorbroker_chaos PRIVATE ${no_coverage})
target_link_libraries(tensorbroker_chaos PRIVATE tensorbroker_test_support absl::flags_parse)

add_test(NAME Chaos.NothingIsTornLostOrLeaked COMMAND tensorbroker_chaos --seed=1 --kills=150)
set_tests_properties(Chaos.NothingIsTornLostOrLeaked PROPERTIES TIMEOUT 600 COST 50)
