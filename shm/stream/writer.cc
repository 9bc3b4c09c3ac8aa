#include "shm/stream/writer.h"

#include <algorithm>
#include <utility>

#include "shm/os/cpu.h"
#include "shm/os/futex.h"

namespace tensorbroker::stream {

void Listener::AwaitCursor(uint64_t wanted, Deadline deadline) const {
  SeatWords& words = seat.words();
  const uint32_t progress = words.progress.load(std::memory_order_acquire);
  words.stalls.fetch_add(1, std::memory_order_release);  // [nap]
  words.stalled.fetch_add(kCountedWaiter, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [stall]
  if (!gone && seat.Cursor() < wanted) FutexWait(words.progress, progress, deadline);
  words.stalled.fetch_sub(kCountedWaiter, std::memory_order_relaxed);
}

Writer::Writer(Board board)
    : board_(std::move(board)), head_(board_.head().load(std::memory_order_acquire)) {
  free_.reserve(board_.geometry().slots());
  for (uint32_t slot = 0; slot < board_.geometry().slots(); ++slot) Return(slot);
  // [claim] The last publisher may have died between its store and its fence.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Writer::SetListeners(Listeners listeners) {
  const Listeners before = std::exchange(listeners_, std::move(listeners));
  slowest_cursor_ = 0;
  for (const auto& listener : listeners_) {
    if (std::ranges::count(before, listener) != 0) continue;
    listener->seat.words().stalled.store(0, std::memory_order_relaxed);  // A dead publisher's.
    listener->seat.Admit(head_);
    listener->seat.Ring(listener->doorbell.get());
  }
  for (const auto& listener : before) {
    if (std::ranges::count(listeners_, listener) != 0) continue;
    listener->gone = true;
    FutexBump(listener->seat.words().progress);
  }
}

void Writer::FindFreeSlots() {
  const uint32_t slots = board_.geometry().slots();
  std::bitset<kMaxSlots> busy = on_loan_;
  const auto mark = [&busy](uint32_t slot) { busy[slot] = true; };
  board_.ForEachInWindow(head_, mark);
  for (const auto& listener : listeners_) listener->seat.ForEachClaim(slots, mark);  // [release]
  for (uint32_t slot = slots; slot-- > 0;) {
    if (!busy[slot]) free_.push_back(slot);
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

std::shared_ptr<Listener> Writer::Blocker() {
  uint64_t slowest = UINT64_MAX;
  for (const auto& listener : listeners_) {
    if (listener->lossless) slowest = std::min(slowest, listener->seat.Cursor());
    if (slowest < WantedCursor()) return listener;
  }
  slowest_cursor_ = slowest;
  return nullptr;
}

uint64_t Writer::Publish(uint32_t slot) {
  for (const auto& listener : listeners_) {
    if (!listener->slept) continue;
    // The lines for ringing travel beside the head's, and not one by one after it.
    PrefetchToRead(&listener->seat.words().asleep);
    PrefetchToWrite(&listener->seat.words().bell);
  }
  ++head_;
  board_.header(slot).sequence.store(head_, std::memory_order_relaxed);
  board_.WriteEntry(head_, slot);
  board_.head().store(head_, std::memory_order_release);  // [publish]
  std::atomic_thread_fence(std::memory_order_seq_cst);    // [claim], [sleep]
  for (const auto& listener : listeners_) {
    SeatWords& words = listener->seat.words();
    const uint32_t asleep = words.asleep.load(std::memory_order_relaxed);
    listener->slept = asleep != 0;
    if (NeedsWaking(asleep, words.naps, listener->woken)) FutexBump(words.bell);
    const uint32_t armed = words.armed.load(std::memory_order_relaxed);
    if (std::exchange(listener->rung, armed) != armed) RingDoorbell(listener->doorbell.get());
  }
  return head_;
}

void Writer::End() {
  board_.Announce(Presence::kEnded);
  for (const auto& listener : listeners_) listener->seat.Ring(listener->doorbell.get());
}

}  // namespace tensorbroker::stream
