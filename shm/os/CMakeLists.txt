target_sources(tensorbroker_shm PRIVATE
  biased_mutex.cc clock.cc dma_buf.cc errors.cc futex.cc interruption.cc light_mutex.cc
  pages.cc per_process.cc region.cc seccomp.cc thread.cc unique_fd.cc unix_socket.cc)
