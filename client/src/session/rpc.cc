#include "client/src/session/rpc.h"

#include <sys/socket.h>

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "client/src/session/link.h"
#include "client/src/session/signals_blocked.h"
#include "grpc/grpc.h"
#include "grpcpp/create_channel_posix.h"
#include "shm/os/unix_socket.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/v1/broker.grpc.pb.h"

namespace tensorbroker::internal {
namespace {

using Stub = v1::Broker::Stub;

constexpr absl::Duration kRetryPause = absl::Milliseconds(10);

gpr_timespec ToGrpcDeadline(Deadline deadline) {
  if (deadline == Deadline::Never()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(
      gpr_now(GPR_CLOCK_MONOTONIC),
      gpr_time_from_nanos(absl::ToInt64Nanoseconds(deadline.remaining()), GPR_TIMESPAN));
}

absl::Status FromGrpc(const grpc::Status& status) {
  if (status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED) {
    return absl::DeadlineExceededError("tensorbrokerd did not answer in time");
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace

// We connect the socket ourselves, and again when it breaks. gRPC's own reconnecting needs the
// path as a URI, and adds a resolver, a balancer and seconds of back-off.
class Rpc::Channel {
 public:
  Channel(std::string path, std::string token) : path_(std::move(path)), token_(std::move(token)) {
    // Never undone: gRPC's shutdown runs on a thread of its own, and would race with exit().
    static std::once_flag once;
    std::call_once(once, grpc_init);
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                Request& request, CallTimes times) {
    Response response;
    TB_RETURN_IF_ERROR(Retry(times.answer, [&](Stub& stub, grpc::ClientContext& context) {
      if constexpr (requires { request.wait_ms(); }) {
        request.set_wait_ms(
            absl::ToInt64Milliseconds(absl::Ceil(times.wait.remaining(), absl::Milliseconds(1))));
      }
      return (stub.*method)(&context, request, &response);
    }));
    return response;
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (grpc::ClientContext* call : calls_) call->TryCancel();
    closing_.notify_all();
  }

 private:
  using Send = absl::FunctionRef<grpc::Status(Stub&, grpc::ClientContext&)>;

  absl::Status Retry(Deadline deadline, Send send) {
    std::unique_lock lock(mutex_);
    while (!closed_) {
      absl::Status status = SendOnce(lock, deadline, send);
      if (status.ok()) return status;
      if (closed_) break;
      // A new daemon that does not know our token means that the link is about to be seen closed.
      // CANCELLED is what a daemon that is stopping does to its calls.
      const bool away = absl::IsUnavailable(status) || absl::IsCancelled(status) ||
                        absl::IsUnauthenticated(status);
      if (!away) return status;
      if (deadline.remaining() <= kRetryPause) {
        return Annotate(absl::UnavailableError(status.message()), "tensorbrokerd is away");
      }
      closing_.wait_until(lock, Deadline::After(kRetryPause).as_time_point());
    }
    return DaemonLostError();
  }

  absl::Status SendOnce(std::unique_lock<std::mutex>& lock, Deadline deadline, Send send) {
    if (stub_ == nullptr) TB_RETURN_IF_ERROR(Connect());
    const std::shared_ptr<Stub> stub = stub_;
    grpc::ClientContext context;
    context.set_deadline(ToGrpcDeadline(deadline));
    context.AddMetadata(wire::kTokenKey, token_);
    calls_.push_back(&context);
    lock.unlock();
    absl::Status status = FromGrpc(send(*stub, context));
    lock.lock();
    std::erase(calls_, &context);
    if (absl::IsUnavailable(status) && stub_ == stub) stub_.reset();
    return status;
  }

  absl::Status Connect() {
    TB_ASSIGN_OR_RETURN(UniqueFd socket, ConnectUnix(path_, SOCK_STREAM));
    const SignalsBlocked quiet;
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    stub_ = v1::Broker::NewStub(
        grpc::CreateCustomInsecureChannelFromFd("tensorbroker", socket.release(), arguments));
    return absl::OkStatus();
  }

  const std::string path_;
  const std::string token_;
  std::mutex mutex_;
  std::condition_variable closing_;
  std::shared_ptr<Stub> stub_;
  std::vector<grpc::ClientContext*> calls_;
  bool closed_ = false;
};

Rpc::Rpc(std::string socket_path, std::string token)
    : channel_(std::make_unique<Channel>(std::move(socket_path), std::move(token))) {}

Rpc::~Rpc() = default;

void Rpc::Close() { channel_->Close(); }

#define TB_DEFINE(method, Response)                                                       \
  absl::StatusOr<v1::Response> Rpc::Call(v1::method##Request& request, CallTimes times) { \
    return channel_->Call(&Stub::method, request, times);                                 \
  }
TB_BROKER_METHODS(TB_DEFINE)
#undef TB_DEFINE

}  // namespace tensorbroker::internal
