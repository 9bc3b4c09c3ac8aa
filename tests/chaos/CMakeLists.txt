add_executable(chaos_worker
  calling.cc forking.cc forwarding.cc holding.cc streaming.cc worker.cc worker_main.cc)
target_link_libraries(chaos_worker PRIVATE tensorbroker Boost::headers)
add_executable(tensorbroker_chaos conductor.cc holding.cc main.cc)
target_link_libraries(tensorbroker_chaos PRIVATE tensorbroker_test_support absl::flags_parse)
add_dependencies(tensorbroker_chaos chaos_worker)

set(flags --seed=1 --kills=150)
if(TENSORBROKER_SANITIZE)
  set(flags --seed=1 --kills=25)  # A process then takes many times as long to start.
endif()
if(TENSORBROKER_SANITIZE MATCHES thread)
  list(APPEND flags --noforks)  # TSan ends a forked child that starts a thread.
endif()
add_test(NAME Chaos.NothingIsTornLostOrLeaked COMMAND tensorbroker_chaos ${flags})
add_test(NAME Chaos.StreamsHealWithNoStore COMMAND tensorbroker_chaos ${flags} --nostore)
set_tests_properties(Chaos.NothingIsTornLostOrLeaked Chaos.StreamsHealWithNoStore
                     PROPERTIES TIMEOUT 600 COST 50)
# Beside another, a sanitized one on two cores answers so few requests that some pass their 30 s.
if(TENSORBROKER_SANITIZE)
  set_tests_properties(Chaos.NothingIsTornLostOrLeaked Chaos.StreamsHealWithNoStore
                       PROPERTIES RUN_SERIAL ON)
endif()
