// The daemon's main thread: it waits for descriptors and timers.

#ifndef TENSORBROKER_DAEMON_IO_EVENT_LOOP_H_
#define TENSORBROKER_DAEMON_IO_EVENT_LOOP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "daemon/io/registration.h"
#include "shm/os/clock.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::daemon {

// Everything but Modify and Timer::Set is for the thread that runs it.
class EventLoop {
 public:
  using Handler = std::function<void(uint32_t events)>;

  static absl::StatusOr<std::unique_ptr<EventLoop>> Create();

  // `events` are epoll's. End the registration before closing `fd`; a handler may end its own.
  absl::StatusOr<Registration> Add(int fd, uint32_t events, Handler handler);
  void Modify(int fd, uint32_t events);

  // Handles one event. False if none came within `timeout_ms`, which is epoll_wait's.
  bool RunOnce(int timeout_ms);
  void Run();  // Until Stop.
  void Stop() { stopped_ = true; }

 private:
  explicit EventLoop(UniqueFd epoll) : epoll_(std::move(epoll)) {}

  UniqueFd epoll_;
  std::map<int, Handler> handlers_;
  bool stopped_ = false;
};

// Calls a function on the loop's thread, once for each Set, until it is destroyed.
class Timer {
 public:
  absl::Status Start(EventLoop& loop, std::function<void()> expired);

  // Replaces the earlier time.
  void Set(Deadline deadline) const;

 private:
  UniqueFd fd_;
  Registration registration_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_EVENT_LOOP_H_
