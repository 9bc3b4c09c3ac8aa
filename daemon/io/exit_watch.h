// Waiting for another process to exit, for --exit-with.

#ifndef TENSORBROKER_DAEMON_IO_EXIT_WATCH_H_
#define TENSORBROKER_DAEMON_IO_EXIT_WATCH_H_

#include <sys/types.h>

#include <functional>

#include "daemon/io/event_loop.h"

namespace tensorbroker::daemon {

// PR_SET_PDEATHSIG would follow one thread of the process, and a pipe its forked children too.
class ExitWatch {
 public:
  // `exited` runs on the loop's thread: at once, or within a second where there are no pidfds.
  absl::Status Start(EventLoop& loop, pid_t process, const std::function<void()>& exited);

 private:
  UniqueFd pidfd_;
  Registration readable_;
  Timer next_look_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_EXIT_WATCH_H_
