// One descriptor that is readable while any of several is.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_EPOLL_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_EPOLL_H_

#include <sys/epoll.h>

#include <utility>

#include "absl/status/statusor.h"
#include "shm/os/errors.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

class Epoll {
 public:
  static absl::StatusOr<Epoll> Create() {
    TB_ASSIGN_OR_RETURN(UniqueFd fd, OwnFd(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
    return Epoll(std::move(fd));
  }

  int fd() const { return fd_.get(); }
  UniqueFd TakeFd() && { return std::move(fd_); }

  absl::Status Add(int fd, void* tag = nullptr, uint32_t flags = 0) const {
    epoll_event event{.events = EPOLLIN | flags, .data = {.ptr = tag}};
    return epoll_ctl(fd_.get(), EPOLL_CTL_ADD, fd, &event) == 0 ? absl::OkStatus()
                                                                : SystemError("epoll_ctl");
  }
  void Remove(int fd) const { epoll_ctl(fd_.get(), EPOLL_CTL_DEL, fd, nullptr); }

 private:
  explicit Epoll(UniqueFd fd) : fd_(std::move(fd)) {}

  UniqueFd fd_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_EPOLL_H_
