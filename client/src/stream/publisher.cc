#include "tensorbroker/publisher.h"

#include "client/src/stream/publisher_core.h"
#include "shm/out_of_memory.h"

namespace tensorbroker {

absl::Status Loan::SetLayout(const Layout& layout) {
  auto* const loan = internal::StorageAs<internal::LoanStorage>(storage_);
  if (loan == nullptr) return absl::FailedPreconditionError("this loan is empty");
  return internal::CatchOutOfMemory([&] { return loan->SetLayout(layout); });
}

absl::Status Loan::SetMetadata(const FrameMetadata& metadata) {
  auto* const loan = internal::StorageAs<internal::LoanStorage>(storage_);
  if (loan == nullptr || !writable()) return absl::FailedPreconditionError("this loan is empty");
  return internal::CatchOutOfMemory([&] { return loan->SetMetadata(metadata); });
}

uint32_t Loan::slot() const {
  const auto* const loan = internal::StorageAs<internal::LoanStorage>(storage_);
  return loan == nullptr ? UINT32_MAX : loan->slot();
}

absl::StatusOr<Loan> Publisher::Acquire(absl::Duration timeout) {
  return core_->state().Acquire(timeout);
}

absl::StatusOr<Loan> Publisher::Import(const Layout& layout, absl::Span<const int> fds,
                                       std::shared_ptr<void> holder) {
  return internal::CatchOutOfMemory([&] { return core_->Import(layout, fds, std::move(holder)); });
}

size_t Publisher::ReleaseImports() {
  return internal::CatchOutOfMemory(
             [this]() -> absl::StatusOr<size_t> { return core_->ReleaseImports(); })
      .value_or(SIZE_MAX);
}

absl::StatusOr<uint64_t> Publisher::Publish(Loan&& loan, const PublishOptions& options) {
  return core_->state().Publish(loan, options);
}

absl::Status Publisher::SetLayout(LayoutSpec spec) {
  return internal::CatchOutOfMemory([&] {
    const absl::StatusOr<Layout> checked = Layout::Create(std::move(spec));
    return checked.ok() ? core_->SetLayout(*checked) : checked.status();
  });
}

Layout Publisher::layout() const {
  return core_->state().inherited() ? Layout() : core_->state().format()->layout;
}

absl::Status Publisher::End() { return core_->state().End(); }

absl::Status Publisher::Resume() { return core_->state().Resume(); }

absl::Status Publisher::WaitForSubscribers(size_t count, absl::Duration timeout) {
  return core_->WaitForSubscribers(count, timeout);
}

size_t Publisher::subscriber_count() const { return core_->state().subscriber_count(); }

bool Publisher::orphaned() const { return core_->orphaned(); }

uint64_t Publisher::stream_id() const { return core_->stream_id(); }

}  // namespace tensorbroker
