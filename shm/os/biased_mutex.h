// The lock of one end of a stream. Most programs use an end from one thread, the favourite, which
// then takes this lock with plain stores. Any other thread, such as the library's own, first takes
// that privilege away, and pays for both of them with membarrier(2).
//
// [bias]  Favourite: store inside; load bias.   Other: clear bias; membarrier; load inside.
//         membarrier puts a fence into every running thread of the process. If the favourite's is
//         after its store, the other sees `inside`, and waits. If it is before, the favourite sees
//         that the bias has gone, and takes the LightMutex as the others do.
//
// A thread that waits for the LightMutex lends its owner its priority. One that waits for the
// favourite does not, so a second thread on a frame's path ends the bias for good.

#ifndef TENSORBROKER_SHM_OS_BIASED_MUTEX_H_
#define TENSORBROKER_SHM_OS_BIASED_MUTEX_H_

#include <atomic>
#include <cstdint>

#include "shm/os/cpu.h"
#include "shm/os/light_mutex.h"

namespace tensorbroker {

// For the threads of one process. The thread that holds it may destroy it.
class BiasedMutex {
 public:
  // How many times in a row the favourite must take the lock before it gets the bias. That limits
  // how often another thread can interrupt it by revoking the bias.
  static constexpr uint32_t kStreakForBias = 64;

  // Holds it on a frame's path. Only a thread that comes this way can be the favourite.
  class FrameLock {
   public:
    explicit FrameLock(BiasedMutex& mutex) : mutex_(mutex) {
      if (!mutex.TryWithBias()) [[unlikely]]
        mutex.LockForFrame();
    }
    FrameLock(const FrameLock&) = delete;
    FrameLock& operator=(const FrameLock&) = delete;
    ~FrameLock() { mutex_.unlock(); }

   private:
    BiasedMutex& mutex_;
  };

  void lock() {
    if (!TryWithBias()) LockWithoutBias();
  }

  void unlock() { without_bias_ ? UnlockWithoutBias() : UnlockWithBias(); }

  // Takes it only if this thread has the bias. Neither of these two makes a call.
  [[gnu::always_inline]] bool TryWithBias() {
    if (bias_.load(std::memory_order_relaxed) != ThreadPointer()) [[unlikely]]
      return false;
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // [bias]
    if (bias_.load(std::memory_order_acquire) != nullptr) [[likely]]
      return true;
    UnlockWithBias();
    return false;
  }
  void UnlockWithBias() { inside_.store(false, std::memory_order_release); }

  bool biased() const { return bias_.load(std::memory_order_relaxed) != nullptr; }

 private:
  void LockWithoutBias();
  void LockForFrame();
  void UnlockWithoutBias();

  std::atomic<const void*> bias_ = nullptr;  // The favourite or null, and never another thread.
  std::atomic<bool> inside_ = false;         // Only the favourite writes it.
  bool without_bias_ = false;                // How it is held.

  LightMutex mutex_;  // Guards the rest.
  const void* favourite_ = nullptr;
  bool shared_ = false;  // Two threads have been on a frame's path.
  uint32_t streak_ = 0;
  uint32_t waiters_ = 0;  // For the favourite to leave.
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_BIASED_MUTEX_H_
