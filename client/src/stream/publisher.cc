#include "tensorbroker/publisher.h"

#include "client/src/guard.h"
#include "client/src/stream/publisher_core.h"

namespace tensorbroker {
namespace {

// These two are not inlined, so that the lean ways need no stack frame for them.

[[gnu::noinline]] absl::StatusOr<Loan> GuardedAcquire(internal::PublisherCore& core,
                                                      absl::Duration timeout) {
  return internal::Guard(core, [&] { return core.state().AcquireAny(timeout); });
}

[[gnu::noinline]] absl::StatusOr<uint64_t> GuardedPublish(internal::PublisherCore& core, Loan& loan,
                                                          const PublishOptions& options) {
  return internal::Guard(core, [&] { return core.state().PublishAny(loan, options); });
}

}  // namespace

absl::Status Loan::SetLayout(const Layout& layout) {
  return internal::Guard(*this, [&]() -> absl::Status {
    auto* const loan = internal::StorageAs<internal::LoanStorage>(storage_);
    if (loan == nullptr) return absl::FailedPreconditionError("this loan is empty");
    return loan->SetLayout(layout);
  });
}

absl::Status Loan::SetMetadata(const FrameMetadata& metadata) {
  return internal::Guard(*this, [&]() -> absl::Status {
    auto* const loan = internal::StorageAs<internal::LoanStorage>(storage_);
    if (loan == nullptr || !writable()) return absl::FailedPreconditionError("this loan is empty");
    return loan->SetMetadata(metadata);
  });
}

uint32_t Loan::slot() const {
  const auto* const loan = internal::StorageAs<internal::LoanStorage>(storage_);
  return loan == nullptr ? UINT32_MAX : loan->slot();
}

absl::StatusOr<Loan> Publisher::Acquire(absl::Duration timeout) {
  internal::PublisherCore& core = *core_;
  return core.state().AcquireOr([&] { return GuardedAcquire(core, timeout); });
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
  internal::PublisherCore& core = *core_;
  return core.state().PublishOr(loan, options, [&] { return GuardedPublish(core, loan, options); });
}

absl::Status Publisher::SetLayout(LayoutSpec spec) {
  return internal::Guard(*core_, [&]() -> absl::Status {
    const absl::StatusOr<Layout> checked = Layout::Create(std::move(spec));
    return checked.ok() ? core_->SetLayout(*checked) : checked.status();
  });
}

Layout Publisher::layout() const {
  return internal::GuardOr({}, *core_, [&] { return core_->state().format()->layout; });
}

absl::Status Publisher::End() {
  return internal::Guard(*core_, [&] { return core_->state().End(); });
}

absl::Status Publisher::Resume() {
  return internal::Guard(*core_, [&] { return core_->state().Resume(); });
}

absl::Status Publisher::WaitForSubscribers(size_t count, absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->WaitForSubscribers(count, timeout); });
}

size_t Publisher::subscriber_count() const {
  return internal::GuardOr(0, *core_, [&] { return core_->state().subscriber_count(); });
}

bool Publisher::orphaned() const {
  return internal::GuardOr(false, *core_, [&] { return core_->orphaned(); });
}

uint64_t Publisher::stream_id() const { return core_->stream_id(); }

}  // namespace tensorbroker
