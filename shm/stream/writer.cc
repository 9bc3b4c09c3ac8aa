#include "shm/stream/writer.h"

#include <algorithm>
#include <utility>

#include "shm/os/futex.h"
#include "shm/os/interruption.h"

namespace tensorbroker::stream {

void SeatLink::AwaitCursor(uint64_t wanted, Deadline deadline) const {
  SeatWords& words = seat.words();
  const uint32_t progress = words.progress.load(std::memory_order_acquire);
  words.stalls.fetch_add(1, std::memory_order_release);  // [nap]
  words.stalled.fetch_add(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [stall]
  if (!gone && seat.Cursor() < wanted) InterruptibleWait(words.progress, progress, deadline);
  words.stalled.fetch_sub(1, std::memory_order_relaxed);
}

void SeatLink::Dismiss() {
  gone = true;
  FutexBump(seat.words().progress);
}

bool SubscriberEntry::Awaits(Window window, uint64_t sequence) const {
  const uint64_t pending = passive ? 0 : link->seat.Pending(window.Last(latest ? 1 : backlog));
  return pending != 0 && window.head - pending < sequence;
}

Writer::Writer(Board board)
    : board_(std::move(board)),
      window_(board_.window()),
      least_window_(board_.geometry().depth()),
      longest_window_(least_window_),
      next_entry_(board_.NearEntry(window_.head + 1)),
      uses_(board_.geometry().slots()),
      free_(std::min(uses_.size(), kMostFound)) {
  window_.length = window_.head + 1 - window_.tail();
  board_.ForEachInWindow([this](uint32_t slot, uint64_t sequence) {
    uses_[slot].sequence = sequence;
    last_timestamp_ns_ = board_.header(slot).timestamp_ns.load(std::memory_order_relaxed);
  });
  // [claim] The last publisher may have died between its store and its fence.
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Writer::SwapSubscribers(std::vector<SubscriberEntry>& subscribers) {
  subscribers_.swap(subscribers);
  unblocked_until_ = 0;
  longest_window_ = board_.geometry().depth();
  for (const SubscriberEntry& entry : subscribers_) {
    longest_window_ = std::max(longest_window_, entry.backlog);
    // A dead publisher may have left its wait there.
    if (!has_list_) entry.link->seat.words().stalled.store(0, std::memory_order_relaxed);
  }
  has_list_ = true;
}

void Writer::Trim(uint32_t least) {
  uint64_t wanted = least;
  for (const SubscriberEntry& entry : subscribers_) {
    if (wanted >= window_.length) return;
    if (entry.passive) continue;
    const Seat& seat = entry.link->seat;
    if (seat.words().forward_only.load(std::memory_order_relaxed) == 0) {
      wanted = std::max<uint64_t>(wanted, entry.backlog);
    } else if (const uint32_t reach = entry.latest ? 1 : entry.backlog; reach > wanted) {
      wanted = std::max(wanted, seat.Pending(window_.Last(reach)));
    }
  }
  if (wanted < window_.length) Shorten(wanted);
}

bool Writer::YieldFrame() { return window_.length > 1 && YieldThrough(window_.tail()); }

bool Writer::YieldThrough(uint64_t sequence) {
  const auto needs_one = [&](const SubscriberEntry& entry) {
    return entry.lossless && entry.Awaits(window_, sequence);
  };
  if (std::ranges::any_of(subscribers_, needs_one)) return false;
  if (window_.Has(sequence)) Shorten(window_.head - sequence);
  return true;
}

void Writer::Shorten(uint32_t length) {
  window_.length = length;
  board_.SetWindow(window_);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim]
}

void Writer::Survey() {
  Trim();
  const uint64_t search = ++searches_;
  const auto mark = [&](uint32_t slot) { uses_[slot].held = std::max(uses_[slot].held, search); };
  for (const SubscriberEntry& entry : subscribers_) {
    entry.link->seat.ForEachClaim(entry.room, uses_.size(), mark);  // [release]
  }
}

bool Writer::ShutOutLatecomers(uint32_t slot) {
  std::atomic<uint64_t>& sequence = board_.header(slot).sequence;
  if (sequence.load(std::memory_order_relaxed) == 0) return true;
  sequence.store(0, std::memory_order_relaxed);
  // A seat that is admitted later sees that store.
  if (std::ranges::none_of(subscribers_, &SubscriberEntry::passive)) return true;
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [reclaim]
  for (const SubscriberEntry& entry : subscribers_) {
    if (!entry.passive) continue;
    entry.link->seat.ForEachClaim(entry.room, uses_.size(), [&](uint32_t claimed) {
      if (claimed == slot) uses_[slot].held = searches_;
    });
  }
  return IsFree(slot);
}

void Writer::SearchBatch() {
  Survey();
  woke_subscriber_ = false;
  size_t count = 0;
  for (size_t place = order_.batch; place-- > 0 && count < free_.size();) {
    if (Reclaim(order_.slots[place])) free_[count++] = order_.slots[place];
  }
  free_count_ = count;
  if (KnowsFreeSlot()) Announce();
}

void Writer::FindFreeSlots(absl::FunctionRef<bool(uint32_t)> usable) {
  while (KnowsFreeSlot() && !usable(free_slot())) --free_count_;
  if (KnowsFreeSlot()) return;
  SearchBatch();
  while (KnowsFreeSlot() && !usable(free_slot())) --free_count_;
  for (size_t place = order_.batch; !KnowsFreeSlot() && place < order_.slots.size(); ++place) {
    const uint32_t slot = order_.slots[place];
    if (IsFree(slot) && usable(slot) && Reclaim(slot)) free_[free_count_++] = slot;
  }
}

const SubscriberEntry* Writer::Blocker() {
  uint64_t until = UINT64_MAX;
  for (const SubscriberEntry& entry : subscribers_) {
    if (!entry.lossless) continue;
    const uint64_t cursor = entry.link->seat.Cursor();
    if (cursor < entry.WantedCursor(window_.head)) return &entry;
    until = std::min(until, std::min<uint64_t>(cursor, INT64_MAX) + entry.backlog - 1);
    // It may yet fall, to the frames from before its admission.
    if (cursor == entry.link->seat.words().admitted.load(std::memory_order_relaxed)) until = 0;
  }
  unblocked_until_ = until;
  return nullptr;
}

void Writer::Ring(SeatLink& link) {
  SeatWords& words = link.seat.words();
  const uint32_t asleep = words.asleep.load(std::memory_order_relaxed);
  if (NeedsWaking(asleep, words.naps, link.woken)) FutexBump(words.bell);
  const uint32_t armed = words.armed.load(std::memory_order_relaxed);
  if (std::exchange(link.rung, armed) != armed) RingDoorbell(link.doorbell.get());
  if (!order_.large) return;
  // Beside a wake-up a search costs nothing. It waits for the next loan, by when this subscriber
  // has let its last frame go, so frames go round as few slots as they can.
  free_count_ = 0;
  woke_subscriber_ = true;
}

void Writer::End() {
  board_.Announce(Presence::kEnded);
  for (const SubscriberEntry& entry : subscribers_)
    entry.link->seat.Ring(entry.link->doorbell.get());
}

absl::flat_hash_set<uint64_t> BlocksInUse(const Board& board,
                                          absl::Span<const SubscriberEntry> subscribers) {
  absl::flat_hash_set<uint64_t> blocks;
  const auto add = [&](uint32_t slot, uint64_t /*sequence*/ = 0) {
    const FrameHeader& header = board.header(slot);
    blocks.insert(header.block.load());
    if (header.notes_size.load() != 0) blocks.insert(header.annex.load());
  };
  board.ForEachInWindow(add);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim]
  for (const SubscriberEntry& entry : subscribers) {
    entry.link->seat.ForEachClaim(entry.room, board.geometry().slots(), add);
  }
  return blocks;
}

}  // namespace tensorbroker::stream
