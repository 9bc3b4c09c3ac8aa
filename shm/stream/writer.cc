#include "shm/stream/writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "shm/os/cpu.h"
#include "shm/os/futex.h"

namespace tensorbroker::stream {

void SubscriberEntry::AwaitCursor(uint64_t wanted, Deadline deadline) const {
  SeatWords& words = seat.words();
  const uint32_t progress = words.progress.load(std::memory_order_acquire);
  words.stalls.fetch_add(1, std::memory_order_release);  // [nap]
  words.stalled.fetch_add(kCountedWaiter, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [stall]
  if (!gone && seat.Cursor() < wanted) FutexWait(words.progress, progress, deadline);
  words.stalled.fetch_sub(kCountedWaiter, std::memory_order_relaxed);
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
      usable_(board_.geometry().slots()),
      busy_(usable_.size()) {
  std::iota(usable_.rbegin(), usable_.rend(), 0);
  free_.reserve(usable_.size());
  for (const uint32_t slot : usable_) Return(slot);
  // [claim] The last publisher may have died between its store and its fence.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Writer::SwapSubscribers(SubscriberEntries& subscribers) {
  subscribers_.swap(subscribers);
  slowest_cursor_ = 0;
  for (const auto& entry : subscribers_) {
    // A dead publisher may have left its wait there.
    if (!has_list_) entry->seat.words().stalled.store(0, std::memory_order_relaxed);
    entry->seat.Admit(head_);
  }
  has_list_ = true;
}

void Writer::UseSlots(absl::Span<const uint32_t> slots) {
  usable_.assign(slots.rbegin(), slots.rend());
  free_.clear();
}

void Writer::FindFreeSlots() {
  const uint64_t search = ++searches_;
  const auto mark = [&](uint32_t slot) { busy_[slot] = std::max(busy_[slot], search); };
  board_.ForEachInWindow(head_, mark);
  const uint32_t slots = board_.geometry().slots();
  for (const auto& entry : subscribers_) entry->seat.ForEachClaim(slots, mark);  // [release]
  for (const uint32_t slot : usable_) {
    if (busy_[slot] < search) free_.push_back(slot);
  }
}

bool Writer::HasFreeSlot(absl::FunctionRef<bool(uint32_t)> usable) {
  const auto skip_unusable = [&] {
    while (!free_.empty() && !usable(free_slot())) free_.pop_back();
    return !free_.empty();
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
  slowest_cursor_ = slowest;
  return nullptr;
}

uint64_t Writer::Publish(uint32_t slot) {
  for (const auto& entry : subscribers_) {
    if (!entry->slept) continue;
    // The lines for ringing travel beside the head's, and not one by one after it.
    PrefetchToRead(&entry->seat.words().asleep);
    PrefetchToWrite(&entry->seat.words().bell);
  }
  ++head_;
  board_.header(slot).sequence.store(head_, std::memory_order_relaxed);
  board_.WriteEntry(head_, slot);
  board_.head().store(head_, std::memory_order_release);  // [publish]
  std::atomic_thread_fence(std::memory_order_seq_cst);    // [claim], [sleep]
  for (const auto& entry : subscribers_) {
    SeatWords& words = entry->seat.words();
    const uint32_t asleep = words.asleep.load(std::memory_order_relaxed);
    entry->slept = asleep != 0;
    if (NeedsWaking(asleep, words.naps, entry->woken)) FutexBump(words.bell);
    const uint32_t armed = words.armed.load(std::memory_order_relaxed);
    if (std::exchange(entry->rung, armed) != armed) RingDoorbell(entry->doorbell.get());
  }
  return head_;
}

void Writer::End() {
  board_.Announce(Presence::kEnded);
  for (const auto& entry : subscribers_) entry->seat.Ring(entry->doorbell.get());
}

}  // namespace tensorbroker::stream
