#include "client/src/stream/publisher_state.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/src/stream/publisher_core.h"
#include "proto/layout_codec.h"
#include "shm/os/cpu.h"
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
  if (inherited()) return InheritedStreamError();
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

absl::StatusOr<std::string> LoanStorage::Share(const Selection& /*selection*/, Access /*access*/,
                                               absl::Duration /*lifetime*/) {
  return LoanNotShareable();
}

absl::StatusOr<uint64_t> LoanStorage::Bind(const Selection& /*selection*/,
                                           std::string_view /*name*/,
                                           const Permissions& /*permissions*/) {
  return LoanNotShareable();
}

void LoanStorage::WriteHeader(const stream::Board& board, const PublishOptions& options) const {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const std::string& encoded = format_->encoded;
  stream::FrameHeader& header = board.header(slot_);
  header.timestamp_ns.store(options.timestamp_ns, kRelaxed);
  header.source_stream.store(options.source.stream, kRelaxed);
  header.source_sequence.store(options.source.sequence, kRelaxed);
  header.generation.store(generation_, kRelaxed);
  header.layout_size.store(encoded.size(), kRelaxed);
  header.user_size.store(options.user_data.size(), kRelaxed);
  std::ranges::copy(encoded, board.layout_bytes(slot_, encoded.size()));
  std::ranges::copy(options.user_data, header.user.begin());
}

HoldRef LoanStorage::attachment() const { return owner_->hold().ref(); }

void LoanStorage::OnLastRef() {
  if (inherited()) return;
  const std::shared_ptr<PublisherCore> owner =
      std::move(owner_);  // It may be the last, and own us.
  PublisherState& state = owner->state();
  {
    const std::lock_guard lock(state.mutex_);
    state.Return(*this);
  }
  state.returned_.Notify();
}

PublisherState::PublisherState(std::string_view name, stream::Board board, const Pool::Shared& pool)
    : name_(Quote(name)),
      writer_(std::move(board)),
      format_(FrameFormat::Of(pool)),
      generation_(pool->generation),
      loans_(writer_.board().geometry().loans()) {
  writer_.UseSlots(pool->slots);
  for (LoanStorage& loan : loans_) idle_loans_.push_back(&loan);
}

absl::StatusOr<Loan> PublisherState::Acquire(const std::shared_ptr<PublisherCore>& owner,
                                             absl::Duration timeout) {
  if (inherited()) return InheritedStreamError();
  PrefetchToWrite(&board().head());  // A small frame is written before the line can come.
  Lock lock(mutex_);
  if (idle_loans_.empty() || format_->pool->has_dma_bufs || !writer_.HasFreeSlot()) [[unlikely]] {
    TB_RETURN_IF_ERROR(AwaitRoom(lock, timeout));
  }
  LoanStorage& loan = *idle_loans_.back();
  idle_loans_.pop_back();
  if (loan.format_ != format_) loan.SetFormat(format_);
  loan.owner_ = owner;
  loan.generation_ = generation_;
  loan.slot_ = writer_.Lend(generation_);
  loan.writable_.store(true, std::memory_order_relaxed);
  return Loan(loan.Revive());
}

absl::Status PublisherState::AwaitRoom(Lock& lock, absl::Duration timeout) {
  // Any of many fences and claims may end the wait for a slot, so it looks again and again.
  constexpr absl::Duration kPause = absl::Milliseconds(1);
  for (const Deadline deadline = Deadline::After(timeout);;) {
    if (!returned_.WaitUntil(lock, deadline, [this] { return !idle_loans_.empty(); })) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "all %d loans of stream %s are out; publish or drop one, with its views and mappings, or "
          "create the stream with more loans",
          loans_.size(), name_));
    }
    if (retired_) return Stopped();
    std::bitset<stream::kMaxSlots> fenced;
    const auto unfenced = [&](uint32_t slot) {
      if (!format_->pool->IsFenced(slot)) return true;
      fenced.set(slot);
      return false;
    };
    if (writer_.HasFreeSlot(unfenced)) return absl::OkStatus();
    if (fenced.none()) {
      return absl::InternalError(absl::StrFormat("stream %s has no free slot", name_));
    }
    if (deadline.passed()) {
      return absl::DeadlineExceededError(
          absl::StrFormat("each of the %d free slots of stream %s has a device's fence on it",
                          fenced.count(), name_));
    }
    returned_.Wait(lock, std::min(deadline, Deadline::After(kPause)));
  }
}

void PublisherState::Return(LoanStorage& loan) {
  if (loan.format_ != format_) loan.SetFormat(nullptr);
  if (!retired_) writer_.Return(loan.slot_);
  idle_loans_.push_back(&loan);
}

absl::Status PublisherState::Stopped() const {
  return absl::FailedPreconditionError(absl::StrFormat(
      "stream %s %s", name_, retired_ ? "has been created again by this process" : "has ended"));
}

absl::Status PublisherState::CheckPublishable(const LoanStorage* loan,
                                              const PublishOptions& options) const {
  if (inherited()) return InheritedStreamError();
  if (loan == nullptr || &loan->owner_->state() != this || !loan->writable()) [[unlikely]] {
    return absl::InvalidArgumentError(
        absl::StrFormat("this loan is empty, or not from this publisher of stream %s", name_));
  }
  // In a short header, a frame's own layout takes some of the user's bytes.
  const size_t taken = board().geometry().packed() ? loan->format_->encoded.size() : 0;
  if (options.user_data.size() > kMaxUserData - taken) [[unlikely]] {
    return absl::InvalidArgumentError(
        absl::StrFormat("user_data has %d bytes; the limit is %d%s", options.user_data.size(),
                        kMaxUserData - taken, taken == 0 ? "" : " beside this frame's own layout"));
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> PublisherState::Publish(Loan& loan, const PublishOptions& options) {
  LoanStorage* const storage = StorageAs<LoanStorage>(loan.storage_);
  TB_RETURN_IF_ERROR(CheckPublishable(storage, options));
  PrefetchToWrite(&board().head());  // A polling subscriber may have taken it back.
  const Pool& pool = storage->pool();
  if (options.ready_fence != -1) [[unlikely]] {
    TB_RETURN_IF_ERROR(
        pool.AddFence(storage->slot_, options.ready_fence, MapMode::kWrite, options.timeout));
  }

  Lock lock(mutex_);
  if (writer_.MayBeBlocked() && writer_.Blocker() != nullptr) [[unlikely]] {
    TB_RETURN_IF_ERROR(AwaitLossless(lock, options.timeout));
  }
  if (ended_) return Stopped();
  if (pool.has_dma_bufs) [[unlikely]] {
    TB_RETURN_IF_ERROR(storage->open_writes_.EndAll(pool.slot(storage->slot_)));
  }
  storage->writable_.store(false, std::memory_order_relaxed);
  storage->WriteHeader(board(), options);
  const uint64_t sequence = writer_.Publish(storage->slot_);

  // Subscribers' caches have the next slot's first lines. Get them back while nobody waits for us.
  if (!pool.has_dma_bufs && writer_.HasFreeSlot()) {
    PrefetchToWrite(&board().header(writer_.free_slot()));
    PrefetchToWrite(pool.plain(writer_.free_slot(), 0));
  }
  if (storage->unique()) {  // Do what OnLastRef would, under the lock that we have.
    loan.storage_.release();
    storage->owner_.reset();  // Never the last: our caller has one.
    Return(*storage);
  }
  lock.unlock();
  returned_.Notify();
  loan.storage_.reset();
  return sequence;
}

absl::Status PublisherState::AwaitLossless(Lock& lock, absl::Duration timeout) {
  const Deadline deadline = Deadline::After(timeout);
  while (const std::shared_ptr<stream::SubscriberEntry> blocker = writer_.Blocker()) {
    if (deadline.passed()) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "stream %s is held up by its lossless subscriber %s, which has not taken frame %d", name_,
          blocker->process, blocker->seat.Cursor()));
    }
    const uint64_t wanted = writer_.WantedCursor();
    lock.unlock();
    blocker->AwaitCursor(wanted, deadline);
    lock.lock();
  }
  return absl::OkStatus();
}

absl::Status PublisherState::End() {
  if (inherited()) return InheritedStreamError();
  const std::lock_guard lock(mutex_);
  if (!std::exchange(ended_, true)) writer_.End();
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
  if (inherited()) return 0;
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
  if (retired_) return true;
  if (format.pool != format_->pool) {
    writer_.UseSlots(format.pool->slots);
    generation_ = change.generation;
  }
  if (format_ != change.to) {
    format_ = change.to;
    for (LoanStorage* loan : idle_loans_) loan->SetFormat(nullptr);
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

void PublisherState::Retire() {
  stream::SubscriberEntries subscribers;
  Lock lock(mutex_);
  ended_ = retired_ = true;
  writer_.UseSlots({});
  writer_.SwapSubscribers(subscribers);
  lock.unlock();
  stream::WakeChanged(subscribers, {});
}

}  // namespace tensorbroker::internal
