target_sources(tensorbroker_shm PRIVATE boards.cc)
