target_sources(tensorbroker_shm PRIVATE board.cc geometry.cc reader.cc seat.cc writer.cc)
