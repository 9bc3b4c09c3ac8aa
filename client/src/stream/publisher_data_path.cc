#include "client/src/stream/publisher_data_path.h"

#include <sys/eventfd.h>

#include <utility>

#include "client/src/stream/publisher_control.h"
#include "client/src/stream/story.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

static_assert(kMaxUserData == stream::kUserBytes);

PublisherDataPath::PublisherDataPath(PublisherControl& owner, stream::Board board,
                                     bool adaptive_window)
    : writer_(std::move(board)),
      owner_(owner),
      loans_(writer_.board().geometry().loans()),
      adaptive_window_(adaptive_window) {
  for (LoanStorage& loan : loans_) {
    loan.owner_ = &owner;
    loan.data_path_ = this;
    idle_loans_.push_front(loan);
  }
}

absl::StatusOr<Loan> PublisherDataPath::AcquireSlow(absl::Duration timeout, const Layout* layout) {
  const BiasedMutex::FrameLock lock(mutex_);
  TB_RETURN_IF_ERROR(AwaitRoom(timeout));
  const Block& regular = *by_slot_[writer_.free_slot()];
  if (layout == nullptr || *layout == layout_) return LendSlow(regular, writer_.Lend(), layout_);
  if (regular.Fits(*layout)) return LendSlow(regular, writer_.Lend(), *layout);
  if (!table_->oversize.empty()) writer_.Survey();
  for (const Block::Shared& block : table_->oversize) {
    const uint32_t slot = block->packed() ? writer_.free_slot() : block->first_slot;
    if (!block->Has(slot) || !writer_.IsFree(slot) || !block->Fits(*layout) || block->IsFenced() ||
        !writer_.Reclaim(slot))
      continue;
    writer_.LendSlot(slot);
    return LendSlow(*block, slot, *layout);
  }
  return LendSlow(regular, writer_.Lend(), layout_);
}

absl::StatusOr<Loan> PublisherDataPath::AcquireSlot(uint32_t slot) {
  const BiasedMutex::FrameLock lock(mutex_);
  if (idle_loans_.empty()) return AllLoansOut();
  writer_.Survey();
  const Block* const block = table_->At(slot);
  if (!DriverPicks(*table_) || block == nullptr || !writer_.Reclaim(slot)) {
    return absl::AbortedError(
        Sprintf("the pool of stream %s has changed meanwhile", owner_.quoted_name()));
  }
  writer_.LendSlot(slot);
  return LendSlow(*block, slot, block->layout);
}

Loan PublisherDataPath::LendSlow(const Block& block, uint32_t slot, const Layout& layout) {
  LoanStorage& loan = idle_loans_.front();
  loan.UseLayout(layout);
  loan.notes_.Clear();
  loan.set_fast_path(plain_pool_ && &layout == &layout_ && !ended_ && !ready_cleared_ &&
                     !forwards_);
  NoteUse(block, layout);
  return Lend(loan, block, slot);
}

void PublisherDataPath::NoteUse(const Block& block, const Layout& layout) {
  // An oversize block that only much smaller frames use counts as unused, and so goes.
  const bool regular = table_->At(block.first_slot) == &block;
  const bool first_use = (regular || 2 * layout.total_bytes() > block.layout.total_bytes()) &&
                         !block.used.load() && !block.used.exchange(true);
  if (std::exchange(poke_at_next_loan_, false) || (first_use && regular && table_->sparse))
    owner_.hold().Poke();
}

bool PublisherDataPath::UseOversize(LoanStorage& loan, const Layout& layout) {
  const BiasedMutex::FrameLock lock(mutex_);
  const auto found = std::ranges::find_if(table_->oversize, [&](const Block::Shared& block) {
    return block->Has(loan.slot_) && block->Fits(layout);
  });
  if (found == table_->oversize.end()) return false;
  loan.set_fast_path(false);
  loan.UseLayout(layout);
  loan.pinned_block_ = *found;
  loan.block_ = found->get();
  loan.plain_data_ = loan.block_->first_byte(loan.slot_);
  NoteUse(**found, layout);
  return true;
}

bool PublisherDataPath::UseAnnex(LoanStorage& loan, size_t size) {
  const BiasedMutex::FrameLock lock(mutex_);
  const auto found = std::ranges::find_if(table_->annexes, [&](const Block::Shared& block) {
    return block->Has(loan.slot_) && block->layout.total_bytes() >= size;
  });
  if (found == table_->annexes.end()) return false;
  loan.set_fast_path(false);
  loan.annex_ = *found;
  return true;
}

std::vector<bool> PublisherDataPath::BusySlots(size_t count) {
  std::vector<bool> busy(std::min<size_t>(count, board().geometry().slots()));
  Lock lock(mutex_);
  writer_.Survey();
  for (size_t slot = 0; slot < busy.size(); ++slot) busy[slot] = !writer_.Reclaim(slot);
  const std::shared_ptr<const SlotTable> table = table_;
  lock.unlock();
  for (size_t slot = 0; slot < busy.size(); ++slot) {
    busy[slot] = busy[slot] || (table->At(slot) != nullptr && table->At(slot)->IsFenced());
  }
  return busy;
}

absl::Status PublisherDataPath::AwaitRoom(absl::Duration timeout) {
  // Any of many fences, and of claims that wake nobody, may end the wait for a slot that devices
  // use.
  constexpr absl::Duration kPause = absl::Milliseconds(1);
  for (std::optional<Deadline> deadline;;) {
    bool fenced = false;
    if (!idle_loans_.empty()) {
      if (DriverPicks(*table_)) {
        return absl::FailedPreconditionError(Sprintf(
            "stream %s has only imported memory; SetLayout gives it a pool of its own again",
            owner_.quoted_name()));
      }
      writer_.FindFreeSlots([&](uint32_t slot) {
        const bool usable = !by_slot_[slot]->IsFenced();
        fenced |= !usable;
        return usable;
      });
      if (writer_.KnowsFreeSlot()) return absl::OkStatus();
      if (adaptive_window_ && table_->imported && writer_.YieldFrame()) continue;
      if (!fenced)
        return absl::InternalError(Sprintf("stream %s has no free slot", owner_.quoted_name()));
    }
    if (!deadline) deadline = Deadline::After(timeout);
    if (deadline->passed()) {
      if (!fenced) return AllLoansOut();
      return absl::DeadlineExceededError(Sprintf(
          "each of the free slots of stream %s has a device's fence on it", owner_.quoted_name()));
    }
    if (fenced)
      TB_RETURN_IF_ERROR(returned_.WaitUntil(mutex_, std::min(*deadline, Deadline::After(kPause)),
                                             [] { return false; }));
    CloseFastPath();  // On which a loan comes back and wakes nobody.
    TB_RETURN_IF_ERROR(
        returned_.WaitUntil(mutex_, *deadline, [this] { return !idle_loans_.empty(); }));
  }
}

void PublisherDataPath::ReturnSlow(LoanStorage& loan) {
  // These go after the lock. The first may be the last, and own this.
  std::shared_ptr<void> owner;
  Block::Shared block, annex;
  const BiasedMutex::FrameLock lock(mutex_);
  owner = std::move(loan.kept_end_);
  block = std::move(loan.pinned_block_);
  annex = std::move(loan.annex_);
  MakeIdle(loan);
  RaiseReady();
  returned_.Notify();  // Once the lock is free, another thread may destroy this.
}

void PublisherDataPath::CloseFastPath() {
  for (LoanStorage& loan : loans_) loan.set_fast_path(false);
}

void PublisherDataPath::HandOver(const std::shared_ptr<void>& owner) {
  const std::lock_guard lock(mutex_);
  for (LoanStorage& loan : loans_) {
    if (loan.in_use_) loan.kept_end_ = owner;
  }
}

absl::Status PublisherDataPath::AllLoansOut() {
  ClearReady();
  return absl::ResourceExhaustedError(Sprintf(
      "all %d loans of stream %s are out; publish or drop one, with its views and mappings, or "
      "create the stream with more loans",
      loans_.size(), owner_.quoted_name()));
}

int PublisherDataPath::fd() {
  const std::lock_guard lock(mutex_);
  if (ready_ != nullptr) return ready_->fd();
  UniqueFd event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event.valid()) return -1;
  ready_ = std::make_unique<ReadySignal>(std::move(event));
  return ready_->fd();
}

void PublisherDataPath::ClearReady() {
  if (ready_ == nullptr) return;
  ready_->Clear();
  ready_cleared_ = true;
  CloseFastPath();
}

void PublisherDataPath::RaiseReady() {
  if (std::exchange(ready_cleared_, false)) ready_->Raise();
}

absl::Status PublisherDataPath::CheckPublishable(const Loan& loan,
                                                 const PublishOptions& options) const {
  const LoanStorage* const storage = StorageAs<LoanStorage>(loan.storage_);
  if (storage == nullptr || storage->data_path_ != this || !storage->writable()) {
    return absl::InvalidArgumentError(Sprintf(
        "this loan is empty, or not from this publisher of stream %s", owner_.quoted_name()));
  }
  return CheckUserData(options.user_data);
}

absl::StatusOr<uint64_t> PublisherDataPath::PublishSlow(Loan& loan, const PublishOptions& options) {
  TB_RETURN_IF_ERROR(CheckPublishable(loan, options));
  LoanStorage& storage = *StorageAs<LoanStorage>(loan.storage_);
  const Block& block = *storage.block_;
  if (options.ready_fence != -1)
    TB_RETURN_IF_ERROR(block.AddFence(options.ready_fence, MapMode::kWrite, options.timeout));
  TB_RETURN_IF_ERROR(storage.SetMoreSources(options.source.others));
  const uint32_t notes_size = storage.WriteNotes(board());
  uint64_t sequence = 0;
  {
    const BiasedMutex::FrameLock lock(mutex_);
    if (writer_.MayBeBlocked() && writer_.Blocker() != nullptr)
      TB_RETURN_IF_ERROR(AwaitLossless(options.timeout));
    if (ended_)
      return absl::FailedPreconditionError(Sprintf("stream %s has ended", owner_.quoted_name()));
    TB_RETURN_IF_ERROR(storage.DetachArrays());
    if (block.has_dma_bufs) TB_RETURN_IF_ERROR(storage.open_writes_.EndAll(block.buffers));
    sequence = Commit(storage, options, notes_size);
    if (!storage.unique()) storage.set_fast_path(false);  // Or a view could publish it again.
  }
  loan.storage_.reset();
  return sequence;
}

absl::Status PublisherDataPath::AwaitLossless(absl::Duration timeout) {
  const Deadline deadline = Deadline::After(timeout);
  while (const stream::SubscriberEntry* const blocker = writer_.Blocker()) {
    const std::shared_ptr<const stream::SeatLink> link = blocker->link;
    const uint64_t wanted = blocker->WantedCursor(writer_.window().head);
    if (deadline.passed()) {
      ClearReady();
      if (ready_ != nullptr) ready_->RaiseAt(link, wanted);
      return absl::DeadlineExceededError(Sprintf(
          "stream %s is held up by its lossless subscriber %s, which has not taken frame %d",
          owner_.quoted_name(), Printable(blocker->process), link->seat.Cursor()));
    }
    mutex_.unlock();
    const ScopeExit relock([this] { mutex_.lock(); });
    TB_RETURN_IF_ERROR(CheckInterruption());
    link->AwaitCursor(wanted, deadline);
  }
  return absl::OkStatus();
}

absl::Status PublisherDataPath::End() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(ended_, true)) writer_.End();
  CloseFastPath();
  return absl::OkStatus();
}

absl::Status PublisherDataPath::Resume() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(ended_, false)) board().Announce(stream::Presence::kLive);
  return absl::OkStatus();
}

std::shared_ptr<const SlotTable> PublisherDataPath::table() const {
  const std::lock_guard lock(mutex_);
  return table_;
}

Layout PublisherDataPath::layout() const {
  const std::lock_guard lock(mutex_);
  return layout_;
}

size_t PublisherDataPath::CountSubscribers() const {
  return std::ranges::count(writer_.subscribers(), false, &stream::SubscriberEntry::passive);
}

size_t PublisherDataPath::subscriber_count() const {
  const std::lock_guard lock(mutex_);
  return CountSubscribers();
}

absl::StatusOr<size_t> PublisherDataPath::AwaitSubscribers(size_t count, Deadline deadline) {
  Lock lock(mutex_);
  TB_RETURN_IF_ERROR(changed_.WaitUntil(lock, deadline, [&] {
    return CountSubscribers() >= count || owner_.state() == Attachment::State::kLost;
  }));
  if (CountSubscribers() < count) ClearReady();
  return CountSubscribers();
}

void PublisherDataPath::Wake() {
  const std::lock_guard lock(mutex_);
  RaiseReady();
  changed_.Notify();
}

absl::Status PublisherDataPath::Apply(Change change) {
  // Little is allocated, and nothing unmapped or rung, under the lock, which a frame may be waiting
  // for.
  std::vector<stream::SubscriberEntry> others =
      change.subscribers.value_or(std::vector<stream::SubscriberEntry>());
  std::vector<const stream::SeatLink*> waiting;
  waiting.reserve(others.size());
  const std::string posted = change.layout ? ToProto(*change.layout).SerializeAsString() : "";

  Lock lock(mutex_);
  const SlotTable& table = change.table != nullptr ? *change.table : *table_;
  const Layout& layout = change.layout ? *change.layout : layout_;
  if (DriverPicks(table) && change.table == nullptr && change.layout)
    return absl::FailedPreconditionError("its pool is imported");
  if (!DriverPicks(table) && layout != table.regular.front()->layout) {
    TB_RETURN_IF_ERROR(table.regular.front()->CheckFit(layout));
    if (posted.size() > stream::kLayoutBytes)
      return absl::InvalidArgumentError("the layout is too long for a frame's header");
  }
  for (LoanStorage& loan : loans_) loan.PinBlock();
  if (change.layout) {
    std::swap(layout_, *change.layout);
    board().PostLayout(posted.size() <= stream::kLayoutBytes ? posted : "");
  }
  if (change.table != nullptr) {
    table_.swap(change.table);
    by_slot_ = table_->by_slot.data();
    writer_.SwapOrder(change.order);
    ChooseWindow();
  }
  plain_pool_ = !DriverPicks(*table_) && table_->regular.front()->layout == layout_ &&
                std::ranges::none_of(table_->regular, &Block::has_dma_bufs);
  if (!change.subscribers) return absl::OkStatus();

  writer_.SwapSubscribers(others);
  for (const stream::SubscriberEntry& entry : *change.subscribers) {
    if (change.version != 0 &&
        entry.link->seat.Admit(writer_.window().head, change.version, entry.room))
      waiting.push_back(entry.link.get());
  }
  if (others.size() != change.subscribers->size()) RaiseReady();
  lock.unlock();

  for (const stream::SeatLink* link : waiting) link->seat.Ring(link->doorbell.get());
  for (const stream::SubscriberEntry& entry : others) {
    if (std::ranges::count(*change.subscribers, entry.link, &stream::SubscriberEntry::link) == 0)
      entry.link->Dismiss();
  }
  changed_.Notify();
  return absl::OkStatus();
}

void PublisherDataPath::ComeOfAge() {
  const std::lock_guard lock(mutex_);
  young_ = false;
  ChooseWindow();
}

void PublisherDataPath::ChooseWindow() {
  const bool small = !table_->regular.empty() &&
                     table_->regular.front()->layout.total_bytes() <= stream::kSmallFrameBytes;
  const bool whole =
      !adaptive_window_ || (!DriverPicks(*table_) && !forwards_ && (young_ || small));
  writer_.set_least_window(whole ? board().geometry().depth() : 1);
}

void PublisherDataPath::BeginForwarding() {
  const std::lock_guard lock(mutex_);
  forwards_ = true;
  CloseFastPath();
  ChooseWindow();
}

stream::Window PublisherDataPath::TrimWindow(bool keep_newest) {
  const std::lock_guard lock(mutex_);
  if (closed_) return board().window();
  keep_newest || !adaptive_window_ ? writer_.Trim() : writer_.Trim(0);
  return writer_.window();
}

bool PublisherDataPath::YieldThrough(uint64_t sequence) {
  const std::lock_guard lock(mutex_);
  return closed_ || writer_.YieldThrough(sequence);
}

void PublisherDataPath::PostLayout(std::string_view encoded) {
  const std::lock_guard lock(mutex_);
  board().PostLayout(encoded.size() <= stream::kLayoutBytes ? encoded : "");
}

std::vector<stream::SubscriberEntry> PublisherDataPath::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  return writer_.subscribers();
}

void PublisherDataPath::PokeAtNextLoan() {
  const std::lock_guard lock(mutex_);
  poke_at_next_loan_ = true;
  CloseFastPath();
}

PoolUse PublisherDataPath::Survey() {
  PoolUse use;
  use.lent_blocks.reserve(2 * loans_.size());
  use.idle_since.reserve(table()->regular.size());
  const std::lock_guard lock(mutex_);
  writer_.Survey();
  use.activity = writer_.window().head;
  for (const stream::SubscriberEntry& entry : writer_.subscribers())
    use.activity += entry.link->seat.Cursor();
  for (const LoanStorage& loan : loans_) {
    if (loan.in_use_) use.lent_blocks.push_back(loan.block_->id);
    if (loan.annex_ != nullptr) use.lent_blocks.push_back(loan.annex_->id);
  }
  for (size_t index = 0; table_->sparse && index < table_->regular.size(); ++index) {
    const uint32_t slot = table_->regular[index]->first_slot;
    use.idle_since.push_back(writer_.IsFree(slot) ? std::optional(writer_.SequenceIn(slot))
                                                  : std::nullopt);
  }
  return use;
}

}  // namespace tensorbroker::internal
