#include "tensorbroker/service.h"

#include "client/src/guard.h"
#include "client/src/service/caller_core.h"
#include "client/src/service/server_core.h"

namespace tensorbroker {

namespace {

absl::Status Answered() { return absl::FailedPreconditionError("this request has been answered"); }

// Made as the library loads, since a destructor must not need memory.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const absl::Status& kDropped =
    *new absl::Status(absl::CancelledError("the worker dropped this request unanswered"));

}  // namespace

Request::Request(std::shared_ptr<internal::Assignment> assignment, Frame frame)
    : assignment_(std::move(assignment)),
      frame_(std::move(frame)),
      deadline_ns_(assignment_->deadline_ns()) {}

Request& Request::operator=(Request&& other) noexcept {
  const Request dropped(std::move(*this));
  assignment_ = std::move(other.assignment_);
  frame_ = std::move(other.frame_);
  deadline_ns_ = other.deadline_ns_;
  return *this;
}

Request::~Request() {
  if (assignment_ == nullptr || assignment_->inherited()) return;
  assignment_->Fail(kDropped);
  Finish();
}

void Request::Finish() {
  frame_ = internal::MessageFrame::AsFrame({});
  if (assignment_.use_count() > 1) assignment_->Announce();
  assignment_.reset();
}

bool Request::wanted() const {
  return assignment_ != nullptr && !assignment_->inherited() && assignment_->wanted();
}

absl::StatusOr<Loan> Request::Acquire(const Layout& layout) {
  return internal::Guard(assignment_.get(), [&]() -> absl::StatusOr<Loan> {
    if (assignment_ == nullptr) return Answered();
    return assignment_->Acquire(layout);
  });
}

absl::Status Request::Reply(Loan&& loan, std::string_view user_data) {
  return internal::Guard(assignment_.get(), [&]() -> absl::Status {
    if (assignment_ == nullptr) return Answered();
    TB_RETURN_IF_ERROR(assignment_->Reply(loan, user_data));
    Finish();
    return absl::OkStatus();
  });
}

absl::Status Request::Fail(const absl::Status& error) {
  return internal::Guard(assignment_.get(), [&]() -> absl::Status {
    if (assignment_ == nullptr) return Answered();
    if (error.ok()) return absl::InvalidArgumentError("a request cannot fail with OK");
    assignment_->Fail(error);
    Finish();
    return absl::OkStatus();
  });
}

absl::StatusOr<Request> Server::Receive(absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->Receive(timeout); });
}

absl::StatusOr<std::vector<Request>> Server::ReceiveBatch(size_t most, absl::Duration wait,
                                                          absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->ReceiveBatch(most, wait, timeout); });
}

int Server::fd() {
  return internal::GuardOr(-1, *core_, [&] { return core_->fd(); });
}

// If either of these two fails, Get then says why.
bool PendingReply::Wait(absl::Duration timeout) {
  return internal::GuardOr(true, *core_,
                           [&] { return core_->Wait(*call_, Deadline::After(timeout)); });
}

bool PendingReply::ready() const {
  return internal::GuardOr(true, *core_, [&] { return core_->IsReady(*call_); });
}

absl::StatusOr<Frame> PendingReply::Get() {
  return internal::Guard(*core_, [&] { return core_->Get(*call_); });
}

void PendingReply::Cancel() {
  internal::Guard(*core_, [&] {
    core_->Cancel(*call_);
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status PendingReply::Watch(uint64_t tag) {
  return internal::Guard(*core_, [&] {
    core_->Watch(*call_, tag);
    return absl::OkStatus();
  });
}

absl::StatusOr<Loan> Caller::Acquire(const Layout& layout, absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->Acquire(layout, timeout); });
}

absl::StatusOr<std::optional<Loan>> Caller::TryAcquire(const Layout& layout) {
  return internal::Guard(*core_, [&] { return core_->TryAcquire(layout); });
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
    absl::StatusOr<Frame> reply = core_->Get(*call);
    if (!reply.ok()) core_->Cancel(*call);  // It may have been interrupted.
    return reply;
  });
}

absl::StatusOr<PendingReply> Caller::Forward(const Frame& frame, const CallOptions& options) {
  return internal::Guard(*core_, [&]() -> absl::StatusOr<PendingReply> {
    TB_ASSIGN_OR_RETURN(auto call, core_->Forward({&frame, 1}, /*parts=*/false, options));
    return PendingReply(core_, std::move(call));
  });
}

absl::StatusOr<PendingReply> Caller::Forward(const Tensor& view, const CallOptions& options) {
  const absl::StatusOr<Frame> frame = Frame::From(view);
  return frame.ok() ? Forward(*frame, options) : frame.status();
}

absl::StatusOr<PendingReply> Caller::Forward(absl::Span<const Frame> parts,
                                             const CallOptions& options) {
  return internal::Guard(*core_, [&]() -> absl::StatusOr<PendingReply> {
    TB_ASSIGN_OR_RETURN(auto call, core_->Forward(parts, /*parts=*/true, options));
    return PendingReply(core_, std::move(call));
  });
}

absl::StatusOr<std::vector<uint64_t>> Caller::TakeReady(size_t most) {
  return internal::Guard(
      *core_, [&]() -> absl::StatusOr<std::vector<uint64_t>> { return core_->TakeReady(most); });
}

size_t Caller::worker_count() {
  return internal::GuardOr(0, *core_, [&] { return core_->worker_count(); });
}
int Caller::fd() {
  return internal::GuardOr(-1, *core_, [&] { return core_->fd(); });
}

}  // namespace tensorbroker
