// Unary gRPC calls on one connection. nghttp2 speaks HTTP/2, and this adds what gRPC does: a
// prefix on each message, and a status in the trailers. gRPC's own runtime is kept out of the
// user's process, because it has global state, starts threads, aborts, and cannot survive a fork.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_GRPC_CHANNEL_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_GRPC_CHANNEL_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/src/session/socket.h"
#include "google/protobuf/message_lite.h"
#include "shm/os/clock.h"

struct nghttp2_session;

namespace tensorbroker::internal {

// Thread-safe, and calls may overlap. It has no thread: one of the callers reads the socket for all
// of them, so a lone call wakes nobody else.
class GrpcChannel {
 public:
  using Message = google::protobuf::MessageLite;

  // `token` goes with every call.
  static absl::StatusOr<std::shared_ptr<GrpcChannel>> Connect(const std::string& path,
                                                              std::string token);

  GrpcChannel(std::unique_ptr<Socket> socket, std::string token);
  ~GrpcChannel();

  // `method` is "/package.Service/Method". A connection that breaks gives UNAVAILABLE.
  absl::Status Call(std::string_view method, const Message& request, Message& response,
                    Deadline deadline);

  // Fails every call, now and from now on.
  void HangUp() const { socket_->HangUp(); }
  bool broken() const { return broken_; }

 private:
  struct Stream;
  struct Callbacks;

  // These need the lock.
  absl::Status Start();
  absl::Status Submit(std::string_view method, Stream& stream);
  absl::Status Await(std::unique_lock<std::mutex>& lock, Stream& stream, Deadline deadline);
  void Forget(const Stream& stream);
  // Another caller takes over the reading, or the writing, that this one may have been doing.
  void HandOver(const Stream& from);
  void Send();
  void Receive();
  void Break(absl::Status why);

  const std::unique_ptr<Socket> socket_;
  const std::string token_;
  std::atomic<bool> broken_ = false;

  std::mutex mutex_;
  nghttp2_session* session_ = nullptr;
  std::map<int32_t, Stream*> streams_;  // The calls that are waiting, by their HTTP/2 ids.
  std::string unsent_;
  bool has_reader_ = false;
  absl::Status failure_;  // Why it broke.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_GRPC_CHANNEL_H_
