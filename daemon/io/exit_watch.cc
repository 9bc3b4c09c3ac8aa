#include "daemon/io/exit_watch.h"

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "absl/strings/str_format.h"
#include "shm/os/errors.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {

absl::Status ExitWatch::Start(EventLoop& loop, pid_t process, const std::function<void()>& exited) {
  pidfd_ = UniqueFd(static_cast<int>(syscall(SYS_pidfd_open, process, 0)));
  if (pidfd_.valid()) {
    TB_ASSIGN_OR_RETURN(readable_,
                        loop.Add(pidfd_.get(), EPOLLIN, [exited](uint32_t) { exited(); }));
    return absl::OkStatus();
  }
  if (const int cause = errno; cause != ENOSYS && cause != EPERM) {
    return SystemError(absl::StrFormat("--exit-with %d", process), cause);
  }
  // A zombie can still be signalled, but its children have a new parent.
  const auto look = [this, process, exited, is_parent = getppid() == process] {
    if (is_parent ? getppid() != process : kill(process, 0) != 0 && errno == ESRCH) return exited();
    next_look_.Set(Deadline::After(absl::Milliseconds(250)));
  };
  TB_RETURN_IF_ERROR(next_look_.Start(loop, look));
  next_look_.Set(Deadline::After(absl::ZeroDuration()));
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
