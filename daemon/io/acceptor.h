// Accepts connections on one listening socket, and says who made them.

#ifndef TENSORBROKER_DAEMON_IO_ACCEPTOR_H_
#define TENSORBROKER_DAEMON_IO_ACCEPTOR_H_

#include <sys/socket.h>

#include <functional>

#include "daemon/io/event_loop.h"
#include "tensorbroker/v1/common.pb.h"

namespace tensorbroker::daemon {

class Acceptor {
 public:
  // The socket does not block, which gRPC requires.
  using Handler = std::function<void(UniqueFd socket, const ucred& peer)>;

  absl::Status Start(EventLoop& loop, UniqueFd listener, Handler handler);

 private:
  void Accept(EventLoop& loop, const Handler& handler);

  UniqueFd listener_;
  Timer resume_;
  Registration registration_;
};

// All that the kernel says of the process at the other end of `socket`.
absl::StatusOr<v1::Process> IdentifyPeer(int socket, const ucred& peer);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_ACCEPTOR_H_
