#ifndef TENSORBROKER_CLIENT_SRC_SESSION_SOCKET_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_SOCKET_H_

#include <sys/socket.h>

#include <memory>
#include <string>
#include <utility>

#include "client/src/fork.h"
#include "shm/os/unix_socket.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

// A connection to the daemon. A forked child closes its copy.
class Socket {
 public:
  static absl::StatusOr<std::unique_ptr<Socket>> Connect(const std::string& path, int type) {
    TB_ASSIGN_OR_RETURN(UniqueFd fd, ConnectUnix(path, type));
    return std::make_unique<Socket>(std::move(fd));
  }

  explicit Socket(UniqueFd fd) : fd_(std::move(fd)) {}

  int fd() const { return fd_.get(); }

  // Wakes whoever polls it. What has arrived can still be read.
  void HangUp() const { shutdown(fd(), SHUT_RDWR); }

 private:
  const UniqueFd fd_;
  const ForkCleanup close_in_child_{fd_.get()};
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_SOCKET_H_
