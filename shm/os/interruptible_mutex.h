// A mutex that is held during calls to the daemon, so waiting for it must be interruptible too.

#ifndef TENSORBROKER_SHM_OS_INTERRUPTIBLE_MUTEX_H_
#define TENSORBROKER_SHM_OS_INTERRUPTIBLE_MUTEX_H_

#include <mutex>
#include <utility>

#include "absl/status/statusor.h"
#include "shm/os/event_count.h"

namespace tensorbroker {

class InterruptibleMutex {
 public:
  using Lock = std::unique_lock<InterruptibleMutex>;

  absl::StatusOr<Lock> LockUnlessInterrupted() {
    std::unique_lock lock(mutex_);
    TB_RETURN_IF_ERROR(unlocked_.WaitUntil(lock, Deadline::Never(), [this] { return !held_; }));
    held_ = true;
    return Lock(*this, std::adopt_lock);
  }

  bool try_lock() {
    const std::lock_guard lock(mutex_);
    return !std::exchange(held_, true);
  }

  void unlock() {
    const std::lock_guard lock(mutex_);
    held_ = false;
    unlocked_.Notify();
  }

 private:
  std::mutex mutex_;
  EventCount unlocked_;
  bool held_ = false;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_INTERRUPTIBLE_MUTEX_H_
