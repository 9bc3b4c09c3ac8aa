// Bounds the parts of a stop that are not in the daemon's hands: committing gigabytes, waiting for
// systemd, or closing a descriptor that a client sent.

#ifndef TENSORBROKER_DAEMON_IO_EXIT_TIMER_H_
#define TENSORBROKER_DAEMON_IO_EXIT_TIMER_H_

#include <future>
#include <thread>

namespace tensorbroker::daemon {

// Ends the process with status 0, unless it is destroyed within half a second. That loses nothing,
// since the saved state is good at every instruction.
class ExitTimer {
 public:
  ExitTimer();
  ~ExitTimer();

 private:
  std::promise<void> cancelled_;
  std::jthread thread_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_EXIT_TIMER_H_
