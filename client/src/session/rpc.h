// Calls to the Broker service, which outlast a restart of the daemon.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_RPC_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_RPC_H_

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/src/session/grpc_channel.h"
#include "proto/wire.h"
#include "shm/os/clock.h"
#include "shm/os/event_count.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::internal {

struct CallTimes {
  static CallTimes AtOnce() { return {Deadline::At(0), Deadline::At(0)}; }

  Deadline wait;    // Until when the daemon may wait, in a call that can.
  Deadline answer;  // Until when the caller waits for the answer.
};

// Thread-safe. A call that finds the daemon away is sent again until its deadline.
class Rpc {
 public:
  Rpc(std::string socket_path, std::string token)
      : path_(std::move(socket_path)), token_(std::move(token)) {}

#define TB_DECLARE(method, Response) \
  absl::StatusOr<v1::Response> Call(v1::method##Request& request, CallTimes times);
  TB_BROKER_METHODS(TB_DECLARE)
#undef TB_DECLARE

  // Fails every call with DaemonLostError, now and from now on.
  void Close();

 private:
  using Send = absl::FunctionRef<absl::Status(GrpcChannel&)>;

  template <typename Response, typename Request>
  absl::StatusOr<Response> CallMethod(std::string_view method, Request& request, CallTimes times);
  absl::Status Retry(Deadline deadline, Send send);
  absl::Status SendOnce(std::unique_lock<std::mutex>& lock, Send send);

  const std::string path_;
  const std::string token_;
  std::mutex mutex_;
  EventCount closing_;
  std::shared_ptr<GrpcChannel> channel_;  // For new calls. Older ones may still be on another.
  std::vector<GrpcChannel*> busy_;        // That of each call that is under way.
  bool closed_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_RPC_H_
