// Waits that the program can end; see tensorbroker/interrupt.h. Such a wait calls
// CheckInterruption, sleeps in one of the ways here, and goes round again.

#ifndef TENSORBROKER_SHM_OS_INTERRUPTION_H_
#define TENSORBROKER_SHM_OS_INTERRUPTION_H_

#include <poll.h>
#include <sys/epoll.h>

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shm/os/clock.h"
#include "shm/os/light_mutex.h"
#include "shm/os/per_process.h"
#include "shm/os/unique_fd.h"
#include "tensorbroker/interrupt.h"

namespace tensorbroker {

extern constinit thread_local InterruptScope* innermost_scope;

struct Interrupter::State : internal::Uninheritable {
  struct Sleeper : boost::intrusive::list_base_hook<
                       boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    std::atomic<uint32_t>* futex = nullptr;
    int eventfd = -1;  // In place of a futex.
  };

  std::atomic<bool> interrupted = false;
  LightMutex mutex;  // Guards the rest.
  boost::intrusive::list<Sleeper> sleepers;
  UniqueFd event;  // For sleeps in poll. The first of them makes it.
};

// Like FutexWait. An interruption raises `word`, so its other users must allow for that.
void InterruptibleWait(std::atomic<uint32_t>& word, uint32_t seen, Deadline deadline);

// Like poll. It gives whether one of `fds` is ready, and may return early.
bool InterruptiblePoll(absl::Span<pollfd> fds, Deadline deadline);

// Like epoll_wait. It gives how many `events` it has filled, and may return early. An interruption
// writes to `alarm`, an eventfd that is in the epoll.
size_t InterruptibleEpollWait(int epoll, int alarm, absl::Span<epoll_event> events,
                              Deadline deadline);

// Whether CheckInterruption would ask the program now, or give CANCELLED.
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

// Sleeps until `deadline`, or gives CANCELLED.
absl::Status InterruptibleSleep(Deadline deadline);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_INTERRUPTION_H_
