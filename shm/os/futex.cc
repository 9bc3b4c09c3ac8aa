#include "shm/os/futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <thread>
#include <tuple>

namespace tensorbroker {
namespace {

// On a 32-bit system, SYS_futex reads a timespec of two 32-bit words. One whose time_t has 64 bits
// must use the call that Linux 5.1 added for it.
#if defined(SYS_futex_time64) && defined(SYS_futex)
constexpr auto kFutexCall = sizeof(time_t) > sizeof(long) ? SYS_futex_time64 : SYS_futex;
#elif defined(SYS_futex_time64)
constexpr auto kFutexCall = SYS_futex_time64;
#else
constexpr auto kFutexCall = SYS_futex;
#endif

}  // namespace

int FutexWait(std::atomic<uint32_t>& word, uint32_t seen, Deadline deadline) {
  // FUTEX_WAIT_BITSET takes an absolute time of CLOCK_MONOTONIC.
  const timespec until = deadline.as_timespec();
  const timespec* const limit = deadline == Deadline::Never() ? nullptr : &until;
  return syscall(kFutexCall, &word, FUTEX_WAIT_BITSET, seen, limit, nullptr,
                 FUTEX_BITSET_MATCH_ANY) == 0
             ? 0
             : errno;
}

void FutexWake(std::atomic<uint32_t>& word, int sleepers) {
  syscall(kFutexCall, &word, FUTEX_WAKE, sleepers, nullptr, nullptr, 0);
}

void FutexBump(std::atomic<uint32_t>& word) {
  word.fetch_add(1, std::memory_order_release);
  FutexWake(word, INT_MAX);
}

void FutexLock(std::atomic<uint32_t>& word, uint32_t self) {
  // It fails for a moment when the kernel is short of memory, and for good under a seccomp filter
  // or without CONFIG_FUTEX_PI. Then this sleeps and looks again, which lets an owner of any
  // priority run, and needs nothing of it: the owner's thread may have another filter.
  constexpr std::chrono::microseconds kRetryPause(50);
  while (syscall(kFutexCall, &word, FUTEX_LOCK_PI_PRIVATE, 0, nullptr, nullptr, 0) != 0) {
    uint32_t free = 0;
    if (word.compare_exchange_strong(free, self, std::memory_order_acquire)) return;
    std::this_thread::sleep_for(kRetryPause);
  }
  std::ignore = word.load(std::memory_order_acquire);
}

void FutexUnlock(std::atomic<uint32_t>& word) {
  word.fetch_or(0, std::memory_order_release);
  syscall(kFutexCall, &word, FUTEX_UNLOCK_PI_PRIVATE, 0, nullptr, nullptr, 0);
}

}  // namespace tensorbroker
