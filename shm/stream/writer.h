// The publisher's half of the protocol in docs/streams-protocol.md, modelled in tests/model.
//
// Memory order. Arm may reorder any two accesses that x86 keeps in order, so each edge is stated.
//
// [publish]  Writer: bytes, header, entry; store head (release).
//            Reader: load head (acquire); entry, header, bytes. So a frame under head is whole.
// [announce] Writer: store head; the next frame's near entry (release). That replaces the near
//            entry of an old frame, which a reader then finds in the far ring.
// [claim]    Writer: store head; fence; load claims.   Reader: store claim; fence; load head.
//            Sequentially consistent fences have one order. If the reader's is first, the writer
//            sees the claim and leaves the slot. If the writer's is first, the reader sees a head
//            whose window has left the frame behind, and gives it up unread. The head's word has
//            the window's length, so shortening the window is such a store too.
// [release]  Reader: reads; clear the claim (release). Writer: load claim (acquire); writes. So no
//            read of a frame sees the next one's bytes. A new claim in the same word is a release
//            too, because the writer may see it and never the zero before it.
// [move]     Reader: copy a claim to a lower word; clear the higher (release). Writer: load the
//            words from the highest down (acquire). If it finds the higher clear, it sees the copy.
// [hand]     Reader: claim a forwarded frame; move its cursor (release). Forwarder: load that
//            (acquire); clear its own claim (release). Writer: load the seats in the order of their
//            hops. As for [move], if it finds the forwarder's claim clear, it sees the reader's.
// [reclaim]  Writer: store 0 as the header's sequence; fence; load claims.
//            Reader: store claim; fence; load that sequence. As for [claim], one sees the other.
// [sleep]    Writer: store head; fence; load asleep, armed.  Reader: store those; fence; load head.
//            As for [claim], one sees the other. The reader loads the bell (acquire) before all
//            that, so a ring that comes before it is in the kernel makes the futex return.
// [nap]      Reader: load the bell; raise naps (release). Writer: load naps (acquire); ring. So the
//            ring for a count comes after every counted load of the bell, and one is enough.
// [stall]    The same with the roles turned: cursor for head, stalled for asleep, stalls for naps.
//            The cursor is stored (release) after the re-check, so a lossless frame is claimed
//            before it can leave the window.

#ifndef TENSORBROKER_SHM_STREAM_WRITER_H_
#define TENSORBROKER_SHM_STREAM_WRITER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "shm/os/clock.h"
#include "shm/os/unique_fd.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"

namespace tensorbroker::stream {

// What a publisher keeps of one subscriber for as long as that stays.
struct SeatLink {
  explicit SeatLink(Seat mapped, UniqueFd write_end = {})
      : seat(std::move(mapped)), doorbell(std::move(write_end)) {}

  const Seat seat;
  const UniqueFd doorbell;
  // The values of `armed` and `naps` that were last answered.
  uint32_t rung = 0;
  uint64_t woken = 0;
  std::atomic<bool> gone = false;

  // Sleeps until the cursor reaches `wanted` or the seat goes, or perhaps less long. Unlike the
  // Writer's methods, it is called without the lock.
  void AwaitCursor(uint64_t wanted, Deadline deadline) const;

  // The seat has left the Writer's list, so nobody is to wait for it any more.
  void Dismiss();
};

// A subscriber, as one version of the table describes it.
struct SubscriberEntry {
  std::shared_ptr<SeatLink> link;
  uint32_t room = 0;
  uint32_t backlog = 0;
  bool latest = false;
  bool lossless = false;
  std::string process = {};
  // It only holds frames: those that come to its subscriber through forwarders, or those that a
  // dead forwarder had passed on.
  bool passive = false;

  // Whether it has yet to get a frame of `window` that is no later than `sequence`.
  bool Awaits(Window window, uint64_t sequence) const;

  // The least cursor with which it loses nothing to the frame after `head`.
  uint64_t WantedCursor(uint64_t head) const { return Window{head + 1, backlog}.tail(); }
};

// The slots that can be lent.
struct LendingOrder {
  std::vector<uint32_t> slots = {};  // The best first.
  // A search takes every free one among this many of the first, and a later one only if it must.
  // So no more slots get pages than are needed, and one search can still serve several frames.
  size_t batch = 0;
  bool large = false;        // It matters which slots the caches still have.
  bool forwardable = false;  // A frame that is not copied when it is forwarded may be in a slot.
};

// Not thread-safe: the caller has one lock round every call.
class Writer {
 public:
  // Carries on from what an earlier publisher left. Set the order and the subscribers before
  // lending.
  explicit Writer(Board board);

  const Board& board() const { return board_; }
  Window window() const { return window_; }
  const std::vector<SubscriberEntry>& subscribers() const { return subscribers_; }

  // Call both in one step, since the slots have room for just these subscribers. Those must be in
  // the order of their hops.
  void SwapOrder(LendingOrder& order) {
    std::swap(order_, order);
    forwardable_ |= order_.forwardable;
    free_count_ = 0;
  }
  void SwapSubscribers(std::vector<SubscriberEntry>& subscribers);

  // The window keeps this many frames, or more that a subscriber wants. It starts as the depth.
  void set_least_window(uint32_t length) { least_window_ = length; }

  // Drops the window's oldest frame, unless that is its newest, or a lossless subscriber has yet to
  // get it.
  bool YieldFrame();

  // Drops the frames that nobody wants from the window, which keeps at least `least`.
  void Trim(uint32_t least);
  void Trim() { Trim(least_window_); }

  // Drops the frames up to `sequence`, unless a lossless subscriber has yet to get one.
  bool YieldThrough(uint64_t sequence);

  // Whether a slot that nobody can be reading has been found, which free_slot then gives.
  bool KnowsFreeSlot() const { return free_count_ != 0; }
  uint32_t free_slot() const { return free_[free_count_ - 1]; }

  // Finds such slots among the batch, or else the best one after it that is `usable`. While fewer
  // than `loans` are out and the seats have room, there is one.
  void FindFreeSlots(absl::FunctionRef<bool(uint32_t slot)> usable);

  // The same for the batch alone, if none is known. It gives whether one is now.
  bool FindInBatch() {
    if (!KnowsFreeSlot()) [[unlikely]]
      SearchBatch();
    return KnowsFreeSlot();
  }
  // That again, while nobody waits for the publisher. Ring says when not.
  void LookAhead() {
    if (!KnowsFreeSlot() && !woke_subscriber_) SearchBatch();
  }

  uint32_t Lend() {
    const uint32_t slot = free_slot();
    --free_count_;
    MarkLent(slot);
    return slot;
  }

  // For a publisher that picks the slot: after a Survey, any that it can Reclaim can be lent.
  void Survey();
  // Whether the slot IsFree, and no reader of a forwarder's stream has claimed it since. None can
  // afterwards.
  bool Reclaim(uint32_t slot) { return IsFree(slot) && (!forwardable_ || ShutOutLatecomers(slot)); }
  bool IsFree(uint32_t slot) const {
    return uses_[slot].sequence + window_.length <= window_.head && uses_[slot].held < searches_;
  }
  void LendSlot(uint32_t slot) {
    free_count_ = 0;
    MarkLent(slot);
  }

  // The last frame that was in a slot, or 0.
  uint64_t SequenceIn(uint32_t slot) const { return uses_[slot].sequence; }

  // Ends a loan, published or not.
  void Return(uint32_t slot) {
    uses_[slot].held = 0;
    board_.loan_mark(slot).store(0, std::memory_order_release);
  }

  // A lossless subscriber that would lose a frame to the next one, or null.
  const SubscriberEntry* Blocker();

  // A quick check that reads no seat. If it is false, Blocker would give null.
  bool MayBeBlocked() const { return window_.head >= unblocked_until_; }

  // Publishes a slot that is on loan and whose header is written, but for its sequence number and
  // its timestamp.
  uint64_t Publish(uint32_t slot, int64_t timestamp_ns = 0);

  void End();

 private:
  struct SlotUse {
    uint64_t sequence = 0;
    // kOnLoan, or the number of the last search that found a claim on it.
    uint64_t held = 0;
  };
  static constexpr uint64_t kOnLoan = UINT64_MAX;
  static constexpr size_t kMostFound = 2048;

  void MarkLent(uint32_t slot) {
    uses_[slot].held = kOnLoan;
    board_.loan_mark(slot).store(1, std::memory_order_relaxed);
  }

  bool ShutOutLatecomers(uint32_t slot);
  void Shorten(uint32_t length);
  void SearchBatch();
  void Announce() const {
    Board::WriteEntry(next_entry_, window_.head + 1, free_slot());
  }  // [announce]

  // Wakes a subscriber for a new frame, however it waits, unless it has been woken already.
  void Ring(SeatLink& link);

  Board board_;
  Window window_;
  uint32_t least_window_;
  uint32_t longest_window_;  // The depth, or the longest backlog.
  Board::Entry* next_entry_;
  std::vector<SubscriberEntry> subscribers_;
  // A cursor that has moved only rises, so no lossless one holds up a head that is below this.
  uint64_t unblocked_until_ = 0;
  int64_t last_timestamp_ns_ = INT64_MIN;
  bool has_list_ = false;
  bool forwardable_ = false;
  bool woke_subscriber_ = false;  // Since the last search, and the slots are large.
  LendingOrder order_;
  std::vector<SlotUse> uses_;
  uint64_t searches_ = 0;
  // Slots that were outside the window and unclaimed, the best last. They stay so, because a claim
  // on a frame outside the window fails its re-check.
  std::vector<uint16_t> free_;
  size_t free_count_ = 0;
};

// The blocks that the window's frames and the claimed ones are in, and their annexes. A frame moves
// from a loan to the window to a claim. So if the loans were looked at before this, none is missed.
// It needs no lock.
absl::flat_hash_set<uint64_t> BlocksInUse(const Board& board,
                                          absl::Span<const SubscriberEntry> subscribers);

[[gnu::always_inline]] inline uint64_t Writer::Publish(uint32_t slot, int64_t timestamp_ns) {
  const uint64_t sequence = window_.head + 1;
  window_ = {sequence, std::min(window_.length + 1, longest_window_)};
  uses_[slot].sequence = sequence;
  if (timestamp_ns < std::exchange(last_timestamp_ns_, timestamp_ns)) [[unlikely]]
    board_.last_fall().store(sequence, std::memory_order_relaxed);
  board_.header(slot).timestamp_ns.store(timestamp_ns, std::memory_order_relaxed);
  board_.header(slot).sequence.store(sequence, std::memory_order_relaxed);
  Board::WriteEntry(board_.FarEntry(sequence), sequence, slot);
  Board::WriteEntry(std::exchange(next_entry_, board_.NearEntryAfter(next_entry_)), sequence, slot);
  board_.SetWindow(window_);  // [publish]
  if (KnowsFreeSlot()) Announce();
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim], [sleep]
  for (const SubscriberEntry& entry : subscribers_) {
    const SeatWords& words = entry.link->seat.words();
    if (words.asleep.load(std::memory_order_relaxed) != 0 ||
        words.armed.load(std::memory_order_relaxed) != entry.link->rung) {
      Ring(*entry.link);
    }
  }
  return sequence;
}

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_WRITER_H_
