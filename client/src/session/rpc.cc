#include "client/src/session/rpc.h"

#include <algorithm>

#include "client/src/session/link.h"
#include "proto/layout_codec.h"
#include "shm/os/interruption.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {
namespace {

constexpr absl::Duration kRetryPause = absl::Milliseconds(10);

template <typename Request>
concept CanWait = requires(Request request) { request.wait_ms(); };

template <typename Request>
concept HasLayout = requires(Request request) { request.layout(); };

}  // namespace

template <typename Response, typename Request>
absl::StatusOr<Response> Rpc::CallMethod(std::string_view method, Request& request,
                                         CallTimes times) {
  if constexpr (HasLayout<Request>)  // gRPC's own refusal would not say what is too large.
    TB_RETURN_IF_ERROR(CheckEncodedSize(request.layout().ByteSizeLong()));
  Response response;
  TB_RETURN_IF_ERROR(Retry(times.answer, [&](GrpcChannel& channel) {
    if constexpr (CanWait<Request>) {
      request.set_wait_ms(
          absl::ToInt64Milliseconds(absl::Ceil(times.wait.remaining(), absl::Milliseconds(1))));
    }
    return channel.Call(method, request, response, times.answer);
  }));
  return response;
}

#define TB_DEFINE(method, Response)                                                       \
  absl::StatusOr<v1::Response> Rpc::Call(v1::method##Request& request, CallTimes times) { \
    return CallMethod<v1::Response>("/tensorbroker.v1.Broker/" #method, request, times);  \
  }
TB_BROKER_METHODS(TB_DEFINE)
#undef TB_DEFINE

void Rpc::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  channel_.reset();
  for (const GrpcChannel* channel : busy_) channel->HangUp();
  closing_.Notify();
}

absl::Status Rpc::Retry(Deadline deadline, Send send) {
  std::unique_lock lock(mutex_);
  // Nobody reads an idle channel, so a restart shows only at the next call. That needs no pause.
  for (bool may_be_stale = channel_ != nullptr; !closed_; may_be_stale = false) {
    absl::Status status = SendOnce(lock, send);
    if (status.ok()) return status;
    if (closed_) break;
    TB_RETURN_IF_ERROR(CheckInterruption(lock));
    // A new daemon that does not know our token means that the link is about to be seen closed.
    // CANCELLED is what a daemon that is stopping does to its calls.
    const bool away =
        absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnauthenticated(status);
    if (!away) return status;
    if (may_be_stale) continue;
    if (deadline.remaining() <= kRetryPause) {
      return Annotate(absl::UnavailableError(status.message()), "tensorbrokerd is away");
    }
    closing_.Wait(lock, Deadline::After(kRetryPause));
  }
  return DaemonLostError();
}

absl::Status Rpc::SendOnce(std::unique_lock<std::mutex>& lock, Send send) {
  if (channel_ == nullptr) {
    TB_ASSIGN_OR_RETURN(channel_, GrpcChannel::Connect(path_, token_));
  }
  const std::shared_ptr<GrpcChannel> channel = channel_;
  busy_.push_back(channel.get());
  lock.unlock();
  absl::Status status;
  const ScopeExit finish([&] {
    lock.lock();
    busy_.erase(std::ranges::find(busy_, channel.get()));
    if (channel_ == channel && (channel->broken() || absl::IsUnavailable(status))) channel_.reset();
  });
  status = send(*channel);
  return absl::Status(status);  // A copy, since `finish` reads it afterwards.
}

}  // namespace tensorbroker::internal
