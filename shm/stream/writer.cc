#include "shm/stream/writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "shm/os/futex.h"

namespace tensorbroker::stream {

namespace {

// From this size, it matters which slots the caches still have.
constexpr uint64_t kLargeSlotBytes = 256 << 10;

}  // namespace

void SubscriberEntry::AwaitCursor(uint64_t wanted, Deadline deadline) const {
  SeatWords& words = seat.words();
  const uint32_t progress = words.progress.load(std::memory_order_acquire);
  words.stalls.fetch_add(1, std::memory_order_release);  // [nap]
  words.stalled.fetch_add(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [stall]
  if (!gone && seat.Cursor() < wanted) FutexWait(words.progress, progress, deadline);
  words.stalled.fetch_sub(1, std::memory_order_relaxed);
}

void WakeChanged(const SubscriberEntries& before, const SubscriberEntries& after) {
  for (const auto& entry : after) {
    if (std::ranges::count(before, entry) == 0) entry->seat.Ring(entry->doorbell.get());
  }
  for (const auto& entry : before) {
    if (std::ranges::count(after, entry) != 0) continue;
    entry->gone = true;
    FutexBump(entry->seat.words().progress);
  }
}

Writer::Writer(Board board)
    : board_(std::move(board)),
      head_(board_.head().load(std::memory_order_acquire)),
      next_entry_(board_.EntryOf(head_ + 1)),
      usable_(board_.geometry().slots()),
      uses_(usable_.size()),
      free_(usable_.size()) {
  std::iota(usable_.rbegin(), usable_.rend(), 0);
  for (const uint32_t slot : usable_) {
    Return(slot);
    // A publisher may have died halfway through a frame, whose number is now used again.
    std::atomic<uint64_t>& described = board_.header(slot).metadata_sequence;
    if (described.load(std::memory_order_relaxed) > head_)
      described.store(0, std::memory_order_relaxed);
  }
  // An earlier publisher's frames are still in the window.
  const Geometry& geometry = board_.geometry();
  for (uint64_t age = std::min<uint64_t>(geometry.depth(), head_); age-- > 0;) {
    const uint64_t slot = board_.SlotOf(head_ - age);
    if (board_.IsSlot(slot)) uses_[slot].busy_until = head_ - age + geometry.depth();
  }
  // [claim] The last publisher may have died between its store and its fence.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Writer::SwapSubscribers(SubscriberEntries& subscribers) {
  subscribers_.swap(subscribers);
  unblocked_until_ = 0;
  for (const auto& entry : subscribers_) {
    // A dead publisher may have left its wait there.
    if (!has_list_) entry->seat.words().stalled.store(0, std::memory_order_relaxed);
    entry->seat.Admit(head_);
  }
  has_list_ = true;
}

void Writer::UseSlots(absl::Span<const uint32_t> slots, uint64_t bytes) {
  large_slots_ = bytes >= kLargeSlotBytes;
  usable_.assign(slots.rbegin(), slots.rend());
  free_count_ = 0;
}

void Writer::FindFreeSlots() {
  const uint64_t search = ++searches_;
  const uint32_t slots = board_.geometry().slots();
  const auto mark = [&](uint32_t slot) { uses_[slot].held = std::max(uses_[slot].held, search); };
  for (const auto& entry : subscribers_) entry->seat.ForEachClaim(slots, mark);  // [release]
  const auto is_free = [search, head = head_, uses = uses_.data()](uint32_t slot) {
    return uses[slot].busy_until <= head && uses[slot].held < search;
  };
  free_count_ = std::ranges::copy_if(usable_, free_.begin(), is_free).out - free_.begin();
  if (KnowsFreeSlot()) Announce();
}

std::vector<bool> Writer::BusySlots() const {
  std::vector<bool> busy;
  busy.reserve(uses_.size());
  for (const SlotUse& use : uses_) busy.push_back(use.busy_until > head_ || use.held == kOnLoan);
  const auto mark = [&busy](uint32_t slot) { busy[slot] = true; };
  for (const auto& entry : subscribers_) entry->seat.ForEachClaim(busy.size(), mark);  // [release]
  return busy;
}

bool Writer::HasFreeSlot(absl::FunctionRef<bool(uint32_t)> usable) {
  const auto skip_unusable = [&] {
    while (KnowsFreeSlot() && !usable(free_slot())) --free_count_;
    return KnowsFreeSlot();
  };
  if (skip_unusable()) return true;
  FindFreeSlots();
  return skip_unusable();
}

std::shared_ptr<SubscriberEntry> Writer::Blocker() {
  uint64_t slowest = UINT64_MAX;
  for (const auto& entry : subscribers_) {
    if (entry->lossless) slowest = std::min(slowest, entry->seat.Cursor());
    if (slowest < WantedCursor()) return entry;
  }
  unblocked_until_ = std::min<uint64_t>(slowest, INT64_MAX) + board_.geometry().depth() - 1;
  return nullptr;
}

void Writer::Ring(SubscriberEntry& entry) {
  SeatWords& words = entry.seat.words();
  const uint32_t asleep = words.asleep.load(std::memory_order_relaxed);
  if (NeedsWaking(asleep, words.naps, entry.woken)) FutexBump(words.bell);
  const uint32_t armed = words.armed.load(std::memory_order_relaxed);
  if (std::exchange(entry.rung, armed) != armed) RingDoorbell(entry.doorbell.get());
  // Beside a wake-up a search costs nothing. It starts from the first slot again, so frames go
  // round as few slots as they can.
  if (large_slots_) free_count_ = 0;
}

void Writer::End() {
  board_.Announce(Presence::kEnded);
  for (const auto& entry : subscribers_) entry->seat.Ring(entry->doorbell.get());
}

}  // namespace tensorbroker::stream
