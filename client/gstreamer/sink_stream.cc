#include "client/gstreamer/sink_stream.h"

#include <algorithm>

#include "shm/status_macros.h"

namespace tensorbroker::gst {

LoanSlot::LoanSlot(std::shared_ptr<SinkStream> stream, std::shared_ptr<Publisher> publisher,
                   Loan loan, bool for_upstream)
    : stream_(std::move(stream)),
      publisher_(std::move(publisher)),
      for_upstream_(for_upstream),
      loan_(std::move(loan)) {}

LoanSlot::~LoanSlot() {
  // The loan goes first, so that whoever is woken finds it.
  static_cast<TensorSet&>(loan_) = published_ = TensorSet();
  if (for_upstream_) stream_->Return();
}

TensorSet LoanSlot::set() const {
  const std::lock_guard lock(mutex_);
  if (published_) return published_;
  return loan_;
}

bool LoanSlot::Prepare(const SinkStream& stream, const Layout& layout) {
  const std::lock_guard lock(mutex_);
  return &stream == stream_.get() && !published_ &&
         (loan_.layout() == layout || loan_.SetLayout(layout).ok());
}

absl::Status LoanSlot::SetMetadata(const FrameMetadata& metadata) {
  const std::lock_guard lock(mutex_);
  return loan_.SetMetadata(metadata);
}

absl::Status LoanSlot::Publish(const PublishOptions& options) {
  const std::lock_guard lock(mutex_);
  TensorSet view = loan_;
  TB_RETURN_IF_ERROR(publisher_->Publish(std::move(loan_), options).status());
  published_ = std::move(view);
  return absl::OkStatus();
}

uint32_t SinkStream::BuffersToAsk(size_t frame_bytes) const {
  // V4L2's elements have 32 at most, and copy rather than share them if more are asked for.
  constexpr uint32_t kMost = 24;
  if (depth() >= kMost) return 0;
  const uint32_t own = depth() + options_.loans;
  const uint32_t for_subscribers = options_.slots > own      ? options_.slots - own
                                   : frame_bytes > 4'000'000 ? 4
                                                             : 8;
  return std::min(depth() + for_subscribers + 1, kMost);
}

void SinkStream::Resize(uint32_t depth, uint32_t metadata_bytes) {
  const std::lock_guard lock(mutex_);
  if (publisher_ != nullptr) return;
  options_.depth = depth;
  options_.metadata_bytes = metadata_bytes;
}

absl::Status SinkStream::CreateOrResume(const Layout& layout) {
  if (closed_) return absl::CancelledError("the sink has stopped");
  if (std::exchange(ended_, false)) return publisher_->Resume();
  if (publisher_ != nullptr) return absl::OkStatus();
  StreamOptions options = options_;
  options.layout = layout.spec();
  TB_ASSIGN_OR_RETURN(Publisher publisher, client_.CreateStream(name_, options));
  publisher_ = std::make_shared<Publisher>(std::move(publisher));
  layout_ = layout;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Publisher>> SinkStream::Open(const Layout& layout) {
  const std::lock_guard lock(mutex_);
  TB_RETURN_IF_ERROR(CreateOrResume(layout));
  if (layout != layout_) TB_RETURN_IF_ERROR(publisher_->SetLayout(layout.spec()));
  layout_ = layout;
  return publisher_;
}

absl::StatusOr<std::shared_ptr<LoanSlot>> SinkStream::Import(const Layout& layout,
                                                             absl::Span<const int> fds,
                                                             std::shared_ptr<void> holder) {
  std::unique_lock lock(mutex_);
  TB_RETURN_IF_ERROR(CreateOrResume(layout));
  layout_.reset();
  const std::shared_ptr<Publisher> publisher = publisher_;
  lock.unlock();  // Upstream's buffers go back to it in there.
  TB_ASSIGN_OR_RETURN(Loan loan, publisher->Import(layout, fds, std::move(holder)));
  return std::make_shared<LoanSlot>(shared_from_this(), publisher, std::move(loan),
                                    /*for_upstream=*/false);
}

size_t SinkStream::ReleaseImports() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Publisher> publisher = publisher_;
  lock.unlock();
  return publisher == nullptr ? 0 : publisher->ReleaseImports();
}

absl::StatusOr<std::shared_ptr<LoanSlot>> SinkStream::LendToUpstream(
    const Layout& layout, absl::FunctionRef<bool()> gives_up) {
  TB_ASSIGN_OR_RETURN(std::shared_ptr<Publisher> publisher, Open(layout));
  std::unique_lock lock(lent_mutex_);
  returned_.wait(lock, [&] { return lent_upstream_ < upstream_loans() || gives_up(); });
  if (lent_upstream_ >= upstream_loans())
    return absl::DeadlineExceededError("upstream has all of its loans");
  TB_ASSIGN_OR_RETURN(Loan loan, publisher->Acquire());
  ++lent_upstream_;
  return std::make_shared<LoanSlot>(shared_from_this(), std::move(publisher), std::move(loan),
                                    /*for_upstream=*/true);
}

void SinkStream::WakeUpstream() {
  const std::lock_guard lock(lent_mutex_);
  returned_.notify_all();
}

absl::StatusOr<std::shared_ptr<LoanSlot>> SinkStream::LendForCopy(const Layout& layout) {
  TB_ASSIGN_OR_RETURN(std::shared_ptr<Publisher> publisher, Open(layout));
  TB_ASSIGN_OR_RETURN(Loan loan, publisher->Acquire());
  return std::make_shared<LoanSlot>(shared_from_this(), std::move(publisher), std::move(loan),
                                    /*for_upstream=*/false);
}

absl::StatusOr<std::shared_ptr<LoanSlot>> SinkStream::LendForOne(const Layout& layout) {
  std::unique_lock lock(mutex_);
  TB_RETURN_IF_ERROR(CreateOrResume(layout));
  std::shared_ptr<Publisher> publisher = publisher_;
  const bool imported = !layout_;
  lock.unlock();
  if (imported) return LendForCopy(layout);
  TB_ASSIGN_OR_RETURN(Loan loan, publisher->Acquire(layout));
  return std::make_shared<LoanSlot>(shared_from_this(), std::move(publisher), std::move(loan),
                                    /*for_upstream=*/false);
}

void SinkStream::Return() {
  const std::lock_guard lock(lent_mutex_);
  --lent_upstream_;
  returned_.notify_one();
}

absl::Status SinkStream::End() {
  const std::lock_guard lock(mutex_);
  if (publisher_ == nullptr) return absl::OkStatus();
  ended_ = true;
  return publisher_->End();
}

void SinkStream::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  publisher_.reset();
}

}  // namespace tensorbroker::gst
