// A lock that a frame's path may take. std::mutex would add two calls and over 50 instructions each
// time, to find out what kind of mutex it is.

#ifndef TENSORBROKER_SHM_OS_LIGHT_MUTEX_H_
#define TENSORBROKER_SHM_OS_LIGHT_MUTEX_H_

#include <atomic>
#include <cstdint>

#include "shm/os/futex.h"

namespace tensorbroker {

// For the threads of one process. One that has to wait sleeps, and lends the owner its priority.
class LightMutex {
 public:
  void lock() {
    const uint32_t self = thread_id_ != 0 ? thread_id_ : LearnThreadId();
    uint32_t free = 0;
    if (!word_.compare_exchange_strong(free, self, std::memory_order_acquire)) [[unlikely]] {
      FutexLock(word_, self);
    }
    owner_ = self;
  }

  void unlock() {
    uint32_t unwanted = owner_;  // The kernel sets a bit beside it when a thread waits.
    if (!word_.compare_exchange_strong(unwanted, 0, std::memory_order_release)) [[unlikely]] {
      FutexUnlock(word_);
    }
  }

 private:
  static uint32_t LearnThreadId();

  static inline thread_local uint32_t thread_id_ = 0;
  static const int kForgetsAtFork;

  std::atomic<uint32_t> word_ = 0;
  uint32_t owner_ = 0;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_LIGHT_MUTEX_H_
