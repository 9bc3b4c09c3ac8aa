#ifndef TENSORBROKER_SHM_OS_UNIQUE_FD_H_
#define TENSORBROKER_SHM_OS_UNIQUE_FD_H_

#include <unistd.h>

#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "shm/os/errors.h"

namespace tensorbroker {

// Owns a file descriptor.
class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    UniqueFd old(std::exchange(fd_, other.release()));
    return *this;
  }
  ~UniqueFd() {
    if (valid()) close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// Takes what a system call returned: a new descriptor, or -1 with errno set.
inline absl::StatusOr<UniqueFd> OwnFd(int result, std::string_view what) {
  if (result < 0) return SystemError(what);
  return UniqueFd(result);
}

// Another descriptor for the same open file.
absl::StatusOr<UniqueFd> Duplicate(int fd);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_UNIQUE_FD_H_
