#include "shm/os/unique_fd.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <cerrno>

#include "absl/strings/str_format.h"

namespace tensorbroker {

absl::Status SystemError(std::string_view what) {
  if (errno == EMFILE) return OutOfDescriptors(what);
  return absl::ErrnoToStatus(errno, absl::string_view(what.data(), what.size()));
}

absl::StatusOr<UniqueFd> Duplicate(int fd) { return OwnFd(fcntl(fd, F_DUPFD_CLOEXEC, 0), "dup"); }

absl::Status OutOfDescriptors(std::string_view what) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s: %s has reached its limit of %d open files (RLIMIT_NOFILE); raise it with ulimit -n or "
      "LimitNOFILE=",
      what, program_invocation_short_name, limit.rlim_cur));
}

}  // namespace tensorbroker
