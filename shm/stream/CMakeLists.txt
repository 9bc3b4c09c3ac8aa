target_sources(tensorbroker_shm PRIVATE board.cc geometry.cc reader.cc seat.cc window.cc writer.cc)
