// Calls to the Broker service. Only rpc.cc includes gRPC, which is slow to compile.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_RPC_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_RPC_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/wire.h"
#include "shm/os/clock.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::internal {

struct CallTimes {
  Deadline wait;  // Until when the daemon may wait, in a call that can.
  Deadline answer;
};

// Thread-safe. A call that finds the daemon away is sent again until its deadline.
class Rpc {
 public:
  Rpc(std::string socket_path, std::string token);
  ~Rpc();

#define TB_DECLARE(method, Response) \
  absl::StatusOr<v1::Response> Call(v1::method##Request& request, CallTimes times);
  TB_BROKER_METHODS(TB_DECLARE)
#undef TB_DECLARE

  // Fails every call with DaemonLostError, now and from now on.
  void Close();

 private:
  class Channel;
  std::unique_ptr<Channel> channel_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_RPC_H_
