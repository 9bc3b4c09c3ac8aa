// Waiting for a change of state that a lock guards. A condition variable would do, but it has a
// lock of its own inside, which does not inherit priority.

#ifndef TENSORBROKER_SHM_OS_EVENT_COUNT_H_
#define TENSORBROKER_SHM_OS_EVENT_COUNT_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "shm/os/futex.h"
#include "shm/os/interruption.h"
#include "shm/status_macros.h"

namespace tensorbroker {

class EventCount {
 public:
  // Unlocks, sleeps until Notify or perhaps less long, and locks again.
  template <typename Lock>
  void Wait(Lock& lock, Deadline deadline) {
    ++waiters_;
    const uint32_t seen = count_;
    lock.unlock();
    InterruptibleWait(count_, seen, deadline);
    --waiters_;
    lock.lock();
  }

  // Waits until `done` or the deadline; the caller looks which. It fails only if it is interrupted.
  template <typename Lock, typename Predicate>
  absl::Status WaitUntil(Lock& lock, Deadline deadline, Predicate done) {
    while (!done() && !deadline.passed()) {
      if (InterruptionDue()) {
        TB_RETURN_IF_ERROR(CheckInterruption(lock));
      } else {
        Wait(lock, deadline);
      }
    }
    return absl::OkStatus();
  }

  // After a change that was made under the lock. It is a system call only if a thread waits.
  void Notify() {
    if (waiters_.load(std::memory_order_relaxed) != 0) FutexBump(count_);
  }

 private:
  std::atomic<uint32_t> count_ = 0;
  std::atomic<uint32_t> waiters_ = 0;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_EVENT_COUNT_H_
