#include "shm/os/unique_fd.h"

#include <fcntl.h>

namespace tensorbroker {

absl::StatusOr<UniqueFd> Duplicate(int fd) { return OwnFd(fcntl(fd, F_DUPFD_CLOEXEC, 0), "dup"); }

}  // namespace tensorbroker
