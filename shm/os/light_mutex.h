// The lock on a frame's path, which takes it three times. std::mutex would add two calls and over
// 50 instructions each time, to find out what kind of mutex it is.

#ifndef TENSORBROKER_SHM_OS_LIGHT_MUTEX_H_
#define TENSORBROKER_SHM_OS_LIGHT_MUTEX_H_

#include <atomic>
#include <cstdint>

#include "shm/os/futex.h"

namespace tensorbroker {

// For the threads of one process. One that has to wait sleeps.
class LightMutex {
 public:
  void lock() {
    uint32_t expected = kFree;
    if (state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) [[likely]] {
      return;
    }
    while (state_.exchange(kWanted, std::memory_order_acquire) != kFree) {
      FutexWait(state_, kWanted, Deadline::Never());
    }
  }

  void unlock() {
    if (state_.exchange(kFree, std::memory_order_release) == kWanted) [[unlikely]] {
      FutexWake(state_, /*sleepers=*/1);
    }
  }

 private:
  enum : uint32_t { kFree, kHeld, kWanted };

  std::atomic<uint32_t> state_ = kFree;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_LIGHT_MUTEX_H_
