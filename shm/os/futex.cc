#include "shm/os/futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace tensorbroker {

void FutexWait(std::atomic<uint32_t>& word, uint32_t seen, Deadline deadline) {
  // FUTEX_WAIT_BITSET takes an absolute time of CLOCK_MONOTONIC.
  const timespec until = deadline.as_timespec();
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, seen,
          deadline == Deadline::Never() ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
}

void FutexWake(std::atomic<uint32_t>& word, int sleepers) {
  syscall(SYS_futex, &word, FUTEX_WAKE, sleepers, nullptr, nullptr, 0);
}

void FutexBump(std::atomic<uint32_t>& word) {
  word.fetch_add(1, std::memory_order_release);
  FutexWake(word, INT_MAX);
}

}  // namespace tensorbroker
