#include "tensorbroker/service.h"

#include "client/src/guard.h"
#include "client/src/patterns/caller_core.h"
#include "client/src/patterns/server_core.h"

namespace tensorbroker {

namespace {

absl::Status Answered() { return absl::FailedPreconditionError("this request has been answered"); }

}  // namespace

Request& Request::operator=(Request&& other) noexcept {
  const Request dropped(std::move(*this));
  replies_ = std::move(other.replies_);
  frame_ = std::move(other.frame_);
  deadline_ns_ = other.deadline_ns_;
  return *this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a shared_ptr owns every session.
Request::~Request() {
  if (replies_ == nullptr) return;
  internal::Guard([this] {
    return Fail(absl::CancelledError("the worker dropped this request unanswered"));
  }).IgnoreError();
}

absl::StatusOr<Loan> Request::Acquire(const Layout& layout) {
  return internal::Guard(replies_.get(), [&]() -> absl::StatusOr<Loan> {
    if (replies_ == nullptr) return Answered();
    return replies_->Acquire(layout);
  });
}

absl::Status Request::Reply(Loan&& loan, std::string_view user_data) {
  return internal::Guard(replies_.get(), [&]() -> absl::Status {
    if (replies_ == nullptr) return Answered();
    TB_RETURN_IF_ERROR(
        replies_->core()
            .data_path()
            .Publish(loan, {.timestamp_ns = 0, .source = frame_.id(), .user_data = user_data})
            .status());
    const Frame spent = std::move(frame_);
    replies_.reset();
    return absl::OkStatus();
  });
}

absl::Status Request::Fail(const absl::Status& error) {
  return internal::Guard(replies_.get(), [&]() -> absl::Status {
    if (replies_ == nullptr) return Answered();
    if (error.ok()) return absl::InvalidArgumentError("a request cannot fail with OK");
    TB_RETURN_IF_ERROR(replies_->SendError(error, frame_.sequence()));
    const Frame spent = std::move(frame_);
    replies_.reset();
    return absl::OkStatus();
  });
}

absl::StatusOr<Request> Server::Receive(absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->Receive(timeout); });
}

int Server::fd() {
  return internal::GuardOr(-1, *core_, [&] { return core_->fd(); });
}

// If either of these two fails, Get then says why.
bool PendingReply::Wait(absl::Duration timeout) {
  return internal::GuardOr(true, *core_,
                           [&] { return core_->Wait(call_, Deadline::After(timeout)); });
}

bool PendingReply::ready() const {
  return internal::GuardOr(true, *core_, [&] { return core_->IsReady(*call_); });
}

absl::StatusOr<Frame> PendingReply::Get() {
  return internal::Guard(*core_, [&] { return core_->Get(call_); });
}

absl::StatusOr<Loan> Caller::Acquire(const Layout& layout, absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->Acquire(layout, timeout); });
}

absl::StatusOr<PendingReply> Caller::Send(Loan&& loan, const CallOptions& options) {
  return internal::Guard(*core_, [&]() -> absl::StatusOr<PendingReply> {
    TB_ASSIGN_OR_RETURN(auto call, core_->Send(loan, options));
    return PendingReply(core_, std::move(call));
  });
}

absl::StatusOr<Frame> Caller::Call(Loan&& loan, const CallOptions& options) {
  return internal::Guard(*core_, [&]() -> absl::StatusOr<Frame> {
    TB_ASSIGN_OR_RETURN(const auto call, core_->Send(loan, options));
    return core_->Get(call);
  });
}

size_t Caller::worker_count() {
  return internal::GuardOr(0, *core_, [&] { return core_->worker_count(); });
}
int Caller::fd() {
  return internal::GuardOr(-1, *core_, [&] { return core_->fd(); });
}

}  // namespace tensorbroker
