// A gRPC server on a listening socket of ours, with reflection and health.

#ifndef TENSORBROKER_DAEMON_SERVICES_GRPC_SERVER_H_
#define TENSORBROKER_DAEMON_SERVICES_GRPC_SERVER_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <vector>

#include "daemon/io/acceptor.h"
#include "daemon/limits.h"
#include "daemon/services/health.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

namespace tensorbroker::daemon {

// gRPC cannot listen on a socket that systemd passed, so we accept and hand it each connection.
//
// gRPC's threads take turns at one epoll set for the whole process, and each turn wakes another
// thread: with two or more, a call takes nearly twice as long. A server that has a completion queue
// leaves polling to that queue's reader. So each has one, and only the Broker's is read.
class GrpcServer {
 public:
  explicit GrpcServer(const Limits& limits);
  ~GrpcServer();  // After Stop, and after the queue's reader has ended.

  // Register the services with `builder` first. Nothing is served until some queue is being read.
  absl::Status Start(grpc::ServerBuilder& builder, EventLoop& loop, UniqueFd listener);

  grpc::ServerCompletionQueue& queue() const { return *queue_; }

  // Cancels the calls that are under way, and waits for their handlers.
  void Stop();

 private:
  // gRPC does not say when it closes a connection, but the descriptor then names another file.
  struct Connection {
    int fd;
    ino_t inode;
  };

  void Adopt(UniqueFd socket, const ucred& peer);

  const Limits& limits_;
  HealthService health_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::map<uid_t, std::vector<Connection>> connections_;
  Acceptor acceptor_;
};

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_GRPC_SERVER_H_
