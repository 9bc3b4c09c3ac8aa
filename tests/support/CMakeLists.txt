# Child processes and a private daemon, for the tests, the chaos program and the benchmark.
add_library(tensorbroker_test_processes STATIC private_daemon.cc process.cc store_stand_in.cc)
target_link_libraries(tensorbroker_test_processes PUBLIC tensorbroker_shm)
add_dependencies(tensorbroker_test_processes tensorbrokerd)
