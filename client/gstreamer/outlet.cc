#include "client/gstreamer/outlet.h"

#include "client/gstreamer/element.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {

LoanSlot::LoanSlot(std::shared_ptr<Outlet> outlet, std::shared_ptr<Publisher> publisher, Loan loan,
                   bool for_upstream)
    : outlet_(std::move(outlet)),
      publisher_(std::move(publisher)),
      for_upstream_(for_upstream),
      loan_(std::move(loan)) {}

LoanSlot::~LoanSlot() {
  // The loan goes first, so that whoever is woken finds it.
  static_cast<TensorSet&>(loan_) = published_ = TensorSet();
  if (for_upstream_) outlet_->Return();
}

TensorSet LoanSlot::set() const {
  const std::lock_guard lock(mutex_);
  if (published_) return published_;
  return loan_;
}

bool LoanSlot::Prepare(const Outlet& outlet, const Layout& layout) {
  const std::lock_guard lock(mutex_);
  return &outlet == outlet_.get() && !published_ &&
         (loan_.layout() == layout || loan_.SetLayout(layout).ok());
}

absl::Status LoanSlot::Publish(const PublishOptions& options) {
  const std::lock_guard lock(mutex_);
  TensorSet view = loan_;
  TB_RETURN_IF_ERROR(publisher_->Publish(std::move(loan_), options).status());
  published_ = std::move(view);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Publisher>> Outlet::Open(const Layout& layout) {
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::CancelledError("the sink has stopped");
  if (std::exchange(ended_, false)) publisher_.reset();
  if (publisher_ == nullptr) {
    StreamOptions options = options_;
    options.layout = layout.spec();
    TB_ASSIGN_OR_RETURN(Publisher publisher, client_.CreateStream(name_, options));
    publisher_ = std::make_shared<Publisher>(std::move(publisher));
  } else if (layout != layout_) {
    TB_RETURN_IF_ERROR(publisher_->SetLayout(layout.spec()));
  }
  layout_ = layout;
  return publisher_;
}

absl::StatusOr<std::shared_ptr<LoanSlot>> Outlet::Lend(const Layout& layout, bool for_upstream,
                                                       absl::Duration timeout) {
  TB_ASSIGN_OR_RETURN(std::shared_ptr<Publisher> publisher, Open(layout));
  std::unique_lock lock(lent_mutex_);
  if (for_upstream && !returned_.wait_for(lock, absl::ToChronoNanoseconds(timeout),
                                          [this] { return lent_upstream_ < upstream_loans(); })) {
    return absl::DeadlineExceededError("upstream has all of its loans");
  }
  TB_ASSIGN_OR_RETURN(Loan loan, publisher->Acquire());
  if (for_upstream) ++lent_upstream_;
  return std::make_shared<LoanSlot>(shared_from_this(), std::move(publisher), std::move(loan),
                                    for_upstream);
}

void Outlet::Return() {
  const std::lock_guard lock(lent_mutex_);
  --lent_upstream_;
  returned_.notify_one();
}

absl::Status Outlet::End() {
  const std::lock_guard lock(mutex_);
  if (publisher_ == nullptr) return absl::OkStatus();
  ended_ = true;
  return publisher_->End();
}

void Outlet::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  publisher_.reset();
}

}  // namespace tensorbroker::gst
