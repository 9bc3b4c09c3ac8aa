#include "client/src/stream/publisher_state.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "client/src/stream/metadata_codec.h"
#include "client/src/stream/publisher_core.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

static_assert(kMaxUserData == stream::kUserBytes);

absl::Status LoanNotShareable() {
  return absl::FailedPreconditionError(
      "a loan cannot be shared or bound, since its slot is reused; Clone it first, or publish it "
      "and share the frame");
}

}  // namespace

absl::Status LoanStorage::SetLayout(const Layout& layout) {
  if (!unique()) {
    return absl::FailedPreconditionError(
        "a loan's layout cannot change while it has views or mappings; drop them first");
  }
  absl::StatusOr<FrameFormat::Shared> format = FrameFormat::Encode(format_->pool, layout);
  if (!format.ok()) {
    return Annotate(format.status(), "this needs Publisher::SetLayout and a new loan");
  }
  SetFormat(*std::move(format));
  return absl::OkStatus();
}

absl::Status LoanStorage::SetMetadata(const FrameMetadata& metadata) {
  TB_ASSIGN_OR_RETURN(metadata_size_, EncodeMetadata(metadata, state_->board().metadata(slot_)));
  set_lean(false);
  return absl::OkStatus();
}

absl::StatusOr<std::string> LoanStorage::Share(const Selection& /*selection*/, Access /*access*/,
                                               absl::Duration /*lifetime*/) {
  return LoanNotShareable();
}

absl::StatusOr<uint64_t> LoanStorage::Bind(const Selection& /*selection*/,
                                           std::string_view /*name*/,
                                           const Permissions& /*permissions*/) {
  return LoanNotShareable();
}

HoldRef LoanStorage::attachment() const { return owner_->hold().ref(); }

void LoanStorage::OnLastRef() noexcept { state_->ReturnAny(*this); }

absl::Status TooMuchUserData(size_t size, size_t taken) {
  return absl::InvalidArgumentError(Sprintf("user_data has %d bytes; the limit is %d%s", size,
                                            kMaxUserData - taken,
                                            taken == 0 ? "" : " beside this frame's own layout"));
}

PublisherState::PublisherState(PublisherCore& owner, std::string_view name, stream::Board board,
                               const Pool::Shared& pool)
    : name_(Quote(name)),
      writer_(std::move(board)),
      format_(FrameFormat::Of(pool)),
      generation_(pool->generation),
      loans_(writer_.board().geometry().loans()) {
  writer_.UseSlots(pool->slots, pool->layout.total_bytes());
  for (LoanStorage& loan : loans_) {
    loan.owner_ = &owner;
    loan.state_ = this;
    idle_loans_.push_front(loan);
  }
}

absl::StatusOr<Loan> PublisherState::AcquireAny(absl::Duration timeout) {
  const BiasedMutex::FrameLock lock(mutex_);
  if (idle_loans_.empty() || format_->pool->has_dma_bufs || !writer_.HasFreeSlot()) {
    TB_RETURN_IF_ERROR(AwaitRoom(timeout));
  }
  LoanStorage& loan = PrepareIdleLoan();
  loan.set_lean(format_->encoded.empty() && !format_->pool->has_dma_bufs && !ended_);
  return Lend(loan);
}

absl::StatusOr<Loan> PublisherState::AcquireSlot(uint32_t slot) {
  const BiasedMutex::FrameLock lock(mutex_);
  if (idle_loans_.empty()) return AllLoansOut();
  if (!DriverPicks(*format_->pool) || writer_.BusySlots()[slot]) {
    return absl::AbortedError(Sprintf("the pool of stream %s has changed meanwhile", name_));
  }
  LoanStorage& loan = PrepareIdleLoan();
  loan.set_lean(false);
  idle_loans_.pop_front();
  writer_.LendSlot(slot, generation_);
  return Loan(loan.Open(slot, /*writable=*/true));
}

LoanStorage& PublisherState::PrepareIdleLoan() {
  LoanStorage& loan = idle_loans_.front();
  if (loan.format_ != format_) loan.SetFormat(format_);
  loan.generation_ = generation_;
  loan.metadata_size_ = 0;
  return loan;
}

std::vector<bool> PublisherState::BusySlots() const {
  Lock lock(mutex_);
  std::vector<bool> busy = writer_.BusySlots();
  const Pool::Shared pool = format_->pool;
  lock.unlock();
  for (const uint32_t slot : pool->slots) busy[slot] = busy[slot] || pool->IsFenced(slot);
  return busy;
}

absl::Status PublisherState::AwaitRoom(absl::Duration timeout) {
  // Any of many fences and claims may end the wait for a slot, so it looks again and again.
  constexpr absl::Duration kPause = absl::Milliseconds(1);
  for (const Deadline deadline = Deadline::After(timeout);;) {
    if (!returned_.WaitUntil(mutex_, deadline, [this] { return !idle_loans_.empty(); })) {
      return AllLoansOut();
    }
    if (DriverPicks(*format_->pool)) {
      return absl::FailedPreconditionError(Sprintf(
          "stream %s has only imported memory; SetLayout gives it a pool of its own again", name_));
    }
    std::bitset<stream::kMaxSlots> fenced;
    const auto unfenced = [&](uint32_t slot) {
      if (!format_->pool->IsFenced(slot)) return true;
      fenced.set(slot);
      return false;
    };
    if (writer_.HasFreeSlot(unfenced)) return absl::OkStatus();
    if (fenced.none()) {
      return absl::InternalError(Sprintf("stream %s has no free slot", name_));
    }
    if (deadline.passed()) {
      return absl::DeadlineExceededError(
          Sprintf("each of the %d free slots of stream %s has a device's fence on it",
                  fenced.count(), name_));
    }
    returned_.Wait(mutex_, std::min(deadline, Deadline::After(kPause)));
  }
}

void PublisherState::ReturnAny(LoanStorage& loan) {
  if (loan.inherited()) return;
  // These go after the lock. The first may be the last, and own this.
  std::shared_ptr<void> owner;
  FrameFormat::Shared replaced;
  const BiasedMutex::FrameLock lock(mutex_);
  owner = std::move(loan.kept_end_);
  if (loan.format_ != format_) replaced = loan.SetFormat(nullptr);
  MakeIdle(loan);
  returned_.Notify();  // Once the lock is free, another thread may destroy this.
}

void PublisherState::NoteChange() {
  for (LoanStorage& loan : loans_) loan.set_lean(false);
}

void PublisherState::KeepWhileInUse(const std::shared_ptr<void>& owner) {
  const std::lock_guard lock(mutex_);
  for (LoanStorage& loan : loans_) loan.kept_end_ = owner;
  for (LoanStorage& loan : idle_loans_) loan.kept_end_.reset();
}

absl::Status PublisherState::AllLoansOut() const {
  return absl::ResourceExhaustedError(Sprintf(
      "all %d loans of stream %s are out; publish or drop one, with its views and mappings, or "
      "create the stream with more loans",
      loans_.size(), name_));
}

void LoanStorage::NoteDeviceWrites() { state_->board().device_writes().store(1); }

absl::Status PublisherState::CheckPublishable(const Loan& loan,
                                              const PublishOptions& options) const {
  const LoanStorage* const storage = StorageAs<LoanStorage>(loan.storage_);
  if (storage == nullptr || storage->state_ != this || !storage->writable()) {
    return absl::InvalidArgumentError(
        Sprintf("this loan is empty, or not from this publisher of stream %s", name_));
  }
  // In a short header, a frame's own layout takes some of the user's bytes.
  const size_t taken = board().geometry().packed() ? storage->format_->encoded.size() : 0;
  if (options.user_data.size() <= kMaxUserData - taken) return absl::OkStatus();
  return TooMuchUserData(options.user_data.size(), taken);
}

absl::StatusOr<uint64_t> PublisherState::PublishAny(Loan& loan, const PublishOptions& options) {
  TB_RETURN_IF_ERROR(CheckPublishable(loan, options));
  LoanStorage* const storage = StorageAs<LoanStorage>(loan.storage_);
  const std::string& encoded = storage->format_->encoded;
  const Pool& pool = storage->pool();
  if (options.ready_fence != -1) {
    TB_RETURN_IF_ERROR(
        pool.AddFence(storage->slot_, options.ready_fence, MapMode::kWrite, options.timeout));
  }

  uint64_t sequence = 0;
  {
    const BiasedMutex::FrameLock lock(mutex_);
    if (writer_.MayBeBlocked() && writer_.Blocker() != nullptr) {
      TB_RETURN_IF_ERROR(AwaitLossless(options.timeout));
    }
    if (ended_) return absl::FailedPreconditionError(Sprintf("stream %s has ended", name_));
    if (pool.has_dma_bufs) {
      TB_RETURN_IF_ERROR(storage->open_writes_.EndAll(pool.slot(storage->slot_)));
    }
    std::ranges::copy(encoded, board().layout_bytes(storage->slot_, encoded.size()));
    if (storage->metadata_size_ != 0) {
      stream::FrameHeader& header = board().header(storage->slot_);
      header.metadata_size.store(storage->metadata_size_, std::memory_order_relaxed);
      header.metadata_sequence.store(writer_.head() + 1, std::memory_order_relaxed);
    }
    sequence = Commit(*storage, options, encoded.size());
    if (!storage->unique()) storage->set_lean(false);  // Or a view could publish it again.
  }
  loan.storage_.reset();
  return sequence;
}

absl::Status PublisherState::AwaitLossless(absl::Duration timeout) {
  const Deadline deadline = Deadline::After(timeout);
  while (const std::shared_ptr<stream::SubscriberEntry> blocker = writer_.Blocker()) {
    if (deadline.passed()) {
      return absl::DeadlineExceededError(Sprintf(
          "stream %s is held up by its lossless subscriber %s, which has not taken frame %d", name_,
          Printable(blocker->process), blocker->seat.Cursor()));
    }
    const uint64_t wanted = writer_.WantedCursor();
    mutex_.unlock();
    blocker->AwaitCursor(wanted, deadline);
    mutex_.lock();
  }
  return absl::OkStatus();
}

absl::Status PublisherState::End() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(ended_, true)) writer_.End();
  NoteChange();
  return absl::OkStatus();
}

absl::Status PublisherState::Resume() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(ended_, false)) board().Announce(stream::Presence::kLive);
  return absl::OkStatus();
}

FrameFormat::Shared PublisherState::format() const {
  const std::lock_guard lock(mutex_);
  return format_;
}

size_t PublisherState::loans_out() const {
  const std::lock_guard lock(mutex_);
  return loans_.size() - idle_loans_.size();
}

size_t PublisherState::subscriber_count() const {
  const std::lock_guard lock(mutex_);
  return writer_.subscribers().size();
}

size_t PublisherState::AwaitSubscribers(size_t count, Deadline deadline,
                                        absl::FunctionRef<bool()> give_up) {
  Lock lock(mutex_);
  changed_.WaitUntil(lock, deadline,
                     [&] { return writer_.subscribers().size() >= count || give_up(); });
  return writer_.subscribers().size();
}

void PublisherState::Wake() {
  {
    const std::lock_guard lock(mutex_);
  }
  changed_.Notify();
}

bool PublisherState::Apply(const Change& change) {
  // Nothing is allocated, unmapped or woken under the lock, which a frame may be waiting for.
  const FrameFormat& format = *change.to;
  const std::string posted =
      format.encoded.empty() ? format.pool->message.layout().SerializeAsString() : format.encoded;
  stream::SubscriberEntries others;
  if (change.subscribers != nullptr) others = *change.subscribers;

  Lock lock(mutex_);
  if (format_ != change.from) return false;
  if (format.pool != format_->pool) {
    const auto slots = absl::MakeConstSpan(format.pool->slots);
    writer_.UseSlots(DriverPicks(*format.pool) ? slots.first(0) : slots,
                     format.pool->layout.total_bytes());
    generation_ = change.generation;
  }
  if (format_ != change.to) {
    format_ = change.to;
    NoteChange();
    for (LoanStorage& loan : idle_loans_) loan.SetFormat(nullptr);
    board().generation().store(generation_);
    board().PostLayout(posted);
  }
  if (change.subscribers == nullptr) return true;
  writer_.SwapSubscribers(others);
  lock.unlock();
  stream::WakeChanged(others, *change.subscribers);
  changed_.Notify();
  return true;
}

}  // namespace tensorbroker::internal
