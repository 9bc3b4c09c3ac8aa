// How a long wait learns that its thread has been asked to give up; see tensorbroker/interrupt.h.
// Such a wait sleeps until NextLook, calls CheckInterruption, and goes round again.

#ifndef TENSORBROKER_SHM_OS_INTERRUPTION_H_
#define TENSORBROKER_SHM_OS_INTERRUPTION_H_

#include <mutex>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shm/os/clock.h"
#include "tensorbroker/interrupt.h"

namespace tensorbroker {

extern constinit thread_local InterruptScope* innermost_scope;

// `deadline`, or sooner if this thread has an InterruptScope.
Deadline NextLook(Deadline deadline);

// Whether CheckInterruption would ask the program now, or has been told to give up.
bool InterruptionDue();

// CANCELLED if the thread is to give up. It runs the program's code, so hold no lock that a
// frame's path or a handle's destructor takes.
absl::Status CheckInterruption();

// The same, and it lets go of `lock` meanwhile.
template <typename Lock>
absl::Status CheckInterruption(Lock& lock) {
  if (!InterruptionDue()) return absl::OkStatus();
  lock.unlock();
  absl::Status status = CheckInterruption();
  lock.lock();
  return status;
}

// For a mutex that is held during calls to the daemon.
absl::StatusOr<std::unique_lock<std::mutex>> LockUnlessInterrupted(std::mutex& mutex);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_INTERRUPTION_H_
