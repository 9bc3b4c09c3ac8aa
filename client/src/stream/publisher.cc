#include "tensorbroker/publisher.h"

#include "client/src/guard.h"
#include "client/src/service/message.h"
#include "client/src/stream/publisher_control.h"
#include "shm/format.h"

namespace tensorbroker {
namespace {

// These two are not inlined, so that the fast paths need no stack frame for them.

[[gnu::noinline]] absl::StatusOr<Loan> GuardedAcquire(internal::PublisherControl& core,
                                                      absl::Duration timeout) {
  return internal::Guard(core, [&]() -> absl::StatusOr<Loan> {
    if (core.has_layout()) return core.AcquireSlow(timeout);
    return absl::FailedPreconditionError(Sprintf(
        "stream %s has no layout; give this call one, or call SetLayout", core.quoted_name()));
  });
}

[[gnu::noinline]] absl::StatusOr<uint64_t> GuardedPublish(internal::PublisherControl& core,
                                                          Loan& loan,
                                                          const PublishOptions& options) {
  return internal::Guard(core, [&] {
    absl::StatusOr<uint64_t> sequence = core.data_path().PublishSlow(loan, options);
    core.forwarder().pins().Sweep();
    return sequence;
  });
}

// Calls `change` with the storage of a stream's or a service's loan.
template <typename Change>
absl::Status ChangeLoan(const Loan& loan, const Change& change) {
  return internal::Guard(loan, [&]() -> absl::Status {
    auto* const slot = internal::StorageAs<internal::LoanStorage>(loan.storage());
    auto* const message = internal::StorageAs<internal::MessageLoan>(loan.storage());
    if (slot != nullptr && loan.writable()) return change(*slot);
    if (message != nullptr && loan.writable()) return change(*message);
    return absl::FailedPreconditionError("this loan is empty");
  });
}

}  // namespace

absl::Status Loan::SetLayout(const Layout& layout) {
  return ChangeLoan(*this, [&](auto& storage) { return storage.SetLayout(layout); });
}

absl::Status Loan::SetMetadata(const FrameMetadata& metadata) {
  return ChangeLoan(*this, [&](auto& storage) { return storage.SetMetadata(metadata); });
}

uint32_t Loan::slot() const {
  const auto* const loan = internal::StorageAs<internal::LoanStorage>(storage_);
  return loan == nullptr ? UINT32_MAX : loan->slot();
}

absl::StatusOr<Loan> Publisher::Acquire(absl::Duration timeout) {
  internal::PublisherControl& core = *core_;
  return core.data_path().AcquireOr([&] { return GuardedAcquire(core, timeout); });
}

absl::StatusOr<Loan> Publisher::Acquire(const Layout& layout, absl::Duration timeout) {
  return internal::Guard(*core_, [&]() -> absl::StatusOr<Loan> {
    if (layout.buffers().empty()) return absl::InvalidArgumentError("the layout has no buffer");
    return core_->AcquireSlow(timeout, &layout);
  });
}

absl::StatusOr<Loan> Publisher::Import(const Layout& layout, absl::Span<const int> fds,
                                       std::shared_ptr<void> holder) {
  return internal::Guard(*core_, [&] { return core_->Import(layout, fds, std::move(holder)); });
}

size_t Publisher::ReleaseImports() {
  const absl::StatusOr<size_t> left =
      internal::Guard(*core_, [&]() -> absl::StatusOr<size_t> { return core_->ReleaseImports(); });
  // With no memory to look, any may be left. A forked child has none of its own.
  return left.value_or(absl::IsResourceExhausted(left.status()) ? SIZE_MAX : 0);
}

absl::StatusOr<uint64_t> Publisher::Publish(Loan&& loan, const PublishOptions& options) {
  internal::PublisherControl& core = *core_;
  return core.data_path().PublishOr(loan, options,
                                    [&] { return GuardedPublish(core, loan, options); });
}

absl::StatusOr<uint64_t> Publisher::Forward(const Frame& frame, const ForwardOptions& options) {
  return internal::Guard(
      *core_, [&] { return core_->forwarder().Forward({&frame, 1}, /*parts=*/false, options); });
}

absl::StatusOr<uint64_t> Publisher::Forward(const Tensor& view, const ForwardOptions& options) {
  const absl::StatusOr<Frame> frame = Frame::From(view);
  return frame.ok() ? Forward(*frame, options) : frame.status();
}

absl::StatusOr<uint64_t> Publisher::Forward(absl::Span<const Frame> parts,
                                            const ForwardOptions& options) {
  return internal::Guard(
      *core_, [&] { return core_->forwarder().Forward(parts, /*parts=*/true, options); });
}

absl::Status Publisher::SetLayout(const LayoutSpec& spec) {
  return internal::Guard(*core_, [&] { return core_->SetLayoutSpec(spec); });
}

Layout Publisher::layout() const {
  return internal::GuardOr(
      {}, *core_, [&] { return core_->has_layout() ? core_->data_path().layout() : Layout(); });
}

absl::Status Publisher::End() {
  return internal::Guard(*core_, [&] { return core_->data_path().End(); });
}

absl::Status Publisher::Resume() {
  return internal::Guard(*core_, [&] { return core_->data_path().Resume(); });
}

absl::Status Publisher::WaitForSubscribers(size_t count, absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->WaitForSubscribers(count, timeout); });
}

size_t Publisher::subscriber_count() const {
  return internal::GuardOr(0, *core_, [&] { return core_->data_path().subscriber_count(); });
}

int Publisher::fd() {
  return internal::GuardOr(-1, *core_, [&] { return core_->data_path().fd(); });
}

bool Publisher::orphaned() const {
  return internal::GuardOr(false, *core_, [&] { return core_->orphaned(); });
}

uint64_t Publisher::stream_id() const { return core_->stream_id(); }

}  // namespace tensorbroker
