#include "tensorbroker/service.h"

#include "client/src/patterns/caller_core.h"
#include "client/src/patterns/server_core.h"
#include "shm/out_of_memory.h"

namespace tensorbroker {

namespace {

using internal::CatchOutOfMemory;

absl::Status Answered() { return absl::FailedPreconditionError("this request has been answered"); }

}  // namespace

Request& Request::operator=(Request&& other) noexcept {
  const Request dropped(std::move(*this));
  replies_ = std::move(other.replies_);
  frame_ = std::move(other.frame_);
  deadline_ns_ = other.deadline_ns_;
  return *this;
}

Request::~Request() {
  if (replies_ == nullptr) return;
  CatchOutOfMemory([this] {
    return Fail(absl::CancelledError("the worker dropped this request unanswered"));
  }).IgnoreError();
}

absl::StatusOr<Loan> Request::Acquire(const Layout& layout) {
  if (replies_ == nullptr) return Answered();
  return CatchOutOfMemory([&] { return replies_->Acquire(layout); });
}

absl::Status Request::Reply(Loan&& loan, std::string_view user_data) {
  if (replies_ == nullptr) return Answered();
  TB_RETURN_IF_ERROR(replies_->core()
                         .state()
                         .Publish(loan, {.source = frame_.id(), .user_data = user_data})
                         .status());
  const Frame spent = std::move(frame_);
  replies_.reset();
  return absl::OkStatus();
}

absl::Status Request::Fail(const absl::Status& error) {
  if (replies_ == nullptr) return Answered();
  if (error.ok()) return absl::InvalidArgumentError("a request cannot fail with OK");
  TB_RETURN_IF_ERROR(replies_->SendError(error, frame_.sequence()));
  const Frame spent = std::move(frame_);
  replies_.reset();
  return absl::OkStatus();
}

absl::StatusOr<Request> Server::Receive(absl::Duration timeout) {
  return CatchOutOfMemory([&] { return core_->Receive(timeout); });
}

int Server::fd() { return core_->fd(); }

bool PendingReply::Wait(absl::Duration timeout) {
  // Get then tells of the lack of memory.
  return CatchOutOfMemory(
             [&]() -> absl::StatusOr<bool> { return core_->Wait(call_, Deadline::After(timeout)); })
      .value_or(true);
}

bool PendingReply::ready() const { return core_->IsReady(*call_); }

absl::StatusOr<Frame> PendingReply::Get() {
  return CatchOutOfMemory([&] { return core_->Get(call_); });
}

absl::StatusOr<Loan> Caller::Acquire(const Layout& layout, absl::Duration timeout) {
  return CatchOutOfMemory([&] { return core_->Acquire(layout, timeout); });
}

absl::StatusOr<PendingReply> Caller::Send(Loan&& loan, const CallOptions& options) {
  TB_ASSIGN_OR_RETURN(auto call, CatchOutOfMemory([&] { return core_->Send(loan, options); }));
  return PendingReply(core_, std::move(call));
}

absl::StatusOr<Frame> Caller::Call(Loan&& loan, const CallOptions& options) try {
  TB_ASSIGN_OR_RETURN(const auto call, core_->Send(loan, options));
  return core_->Get(call);
}
TB_CATCH_OUT_OF_MEMORY

size_t Caller::worker_count() { return core_->worker_count(); }
int Caller::fd() { return core_->fd(); }

}  // namespace tensorbroker
