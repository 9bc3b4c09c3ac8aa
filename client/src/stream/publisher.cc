#include "tensorbroker/publisher.h"

#include "client/src/stream/publisher_core.h"

namespace tensorbroker {

absl::Status Loan::SetLayout(const Layout& layout) {
  if (!storage_) return absl::FailedPreconditionError("this loan is empty");
  return storage_.get<internal::LoanStorage>()->SetLayout(layout);
}

uint32_t Loan::slot() const { return storage_.get<internal::LoanStorage>()->slot(); }

absl::StatusOr<Loan> Publisher::Acquire(absl::Duration timeout) {
  return core_->Acquire(core_, timeout);
}

absl::StatusOr<uint64_t> Publisher::Publish(Loan&& loan, const PublishOptions& options) {
  return core_->Publish(loan, options);
}

absl::Status Publisher::SetLayout(LayoutSpec spec) {
  TB_ASSIGN_OR_RETURN(const Layout checked, Layout::Create(std::move(spec)));
  return core_->SetLayout(checked);
}

Layout Publisher::layout() const { return core_->layout(); }

absl::Status Publisher::End() { return core_->End(); }

absl::Status Publisher::WaitForSubscribers(size_t count, absl::Duration timeout) {
  return core_->WaitForSubscribers(count, timeout);
}

size_t Publisher::subscriber_count() const { return core_->subscriber_count(); }

bool Publisher::orphaned() const { return core_->orphaned(); }

uint64_t Publisher::stream_id() const { return core_->stream_id(); }

}  // namespace tensorbroker
