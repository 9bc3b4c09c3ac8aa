// The publisher's half of the protocol in docs/streams-protocol.md, modelled in tests/model.
//
// Memory order. Arm may reorder any two accesses that x86 keeps in order, so each edge is stated.
//
// [publish]  Writer: bytes, header, entry; store head (release).
//            Reader: load head (acquire); entry, header, bytes. So a frame under head is whole.
// [announce] Writer: store head; the next frame's entry (release). That entry replaces the one of
//            the frame that has just left the window, so it must not be seen before this head.
// [claim]    Writer: store head; fence; load claims.   Reader: store claim; fence; load head.
//            Sequentially consistent fences have one order. If the reader's is first, the writer
//            sees the claim and leaves the slot. If the writer's is first, the reader sees a head
//            that has left the frame behind, and gives it up unread.
// [release]  Reader: reads; clear the claim (release). Writer: load claim (acquire); writes. So no
//            read of a frame sees the next one's bytes. A new claim in the same word is a release
//            too, because the writer may see it and never the zero before it.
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

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "shm/os/clock.h"
#include "shm/os/unique_fd.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"

namespace tensorbroker::stream {

// A subscriber, as its publisher knows it.
struct SubscriberEntry {
  uint64_t id = 0;
  Seat seat;
  UniqueFd doorbell = {};
  bool lossless;
  std::string process = {};
  // The values of `armed` and `naps` that were last answered.
  uint32_t rung = 0;
  uint64_t woken = 0;
  std::atomic<bool> gone = false;

  // Sleeps until the cursor reaches `wanted` or the seat goes, or perhaps less long. Unlike the
  // Writer's methods, it is called without the lock.
  void AwaitCursor(uint64_t wanted, Deadline deadline) const;
};

using SubscriberEntries = std::vector<std::shared_ptr<SubscriberEntry>>;

// Rings the seats that have been admitted, and wakes whoever waits for one that has gone.
void WakeChanged(const SubscriberEntries& before, const SubscriberEntries& after);

// Not thread-safe: the caller has one lock round every call.
class Writer {
 public:
  // Carries on from what an earlier publisher left. Set the subscribers before lending.
  explicit Writer(Board board);

  const Board& board() const { return board_; }
  uint64_t head() const { return head_; }
  const SubscriberEntries& subscribers() const { return subscribers_; }

  // Swaps in a whole new list, and admits the seats that are new. Once the lock is free, give both
  // lists to WakeChanged.
  void SwapSubscribers(SubscriberEntries& subscribers);

  // Lends only these slots from now on, which have `bytes` each. At first it lends all.
  void UseSlots(absl::Span<const uint32_t> slots, uint64_t bytes);

  // Whether there is a slot that nobody can be reading. While fewer than `loans` are out and the
  // seats have room, there is.
  bool HasFreeSlot() {
    if (!KnowsFreeSlot()) FindFreeSlots();
    return KnowsFreeSlot();
  }

  // The same, with no search.
  bool KnowsFreeSlot() const { return free_count_ != 0; }

  // The same for a slot that is `usable` too.
  bool HasFreeSlot(absl::FunctionRef<bool(uint32_t slot)> usable);

  // The slot that HasFreeSlot has just found. Lend lends that slot.
  uint32_t free_slot() const { return free_[free_count_ - 1]; }
  uint32_t Lend(uint32_t generation);

  // For a publisher that picks slots itself, and gave UseSlots none. BusySlots marks those that are
  // on loan, in the window or claimed. LendSlot lends one of the others.
  std::vector<bool> BusySlots() const;
  void LendSlot(uint32_t slot, uint32_t generation);

  // Ends a loan, published or not.
  void Return(uint32_t slot);

  // The least cursor with which a lossless subscriber loses nothing to the next frame.
  uint64_t WantedCursor() const { return board_.geometry().Oldest(head_ + 1); }

  // A lossless subscriber that is behind that, or null.
  std::shared_ptr<SubscriberEntry> Blocker();
  // A quick check that reads no seat. If it is false, Blocker would give null.
  bool MayBeBlocked() const { return head_ >= unblocked_until_; }

  // Publishes a slot that is on loan and whose header is written, but for its sequence number.
  uint64_t Publish(uint32_t slot);

  void End();

 private:
  struct SlotUse {
    uint64_t busy_until = 0;  // The head at which its frame leaves the window.
    // kOnLoan, or the number of the last search that found a claim on it.
    uint64_t held = 0;
  };
  static constexpr uint64_t kOnLoan = UINT64_MAX;

  void FindFreeSlots();
  void Announce() const { Board::WriteEntry(next_entry_, head_ + 1, free_slot()); }  // [announce]
  // Wakes a subscriber for a new frame, however it waits, unless it has been woken already.
  void Ring(SubscriberEntry& entry);

  Board board_;
  uint64_t head_;
  Board::Entry* next_entry_;
  SubscriberEntries subscribers_;
  // Cursors only rise, so no lossless one holds up a head that is below this.
  uint64_t unblocked_until_ = 0;
  bool large_slots_ = false;
  bool has_list_ = false;
  std::vector<uint32_t> usable_;  // The slots that have buffers, falling.
  std::vector<SlotUse> uses_;
  uint64_t searches_ = 0;
  // Slots that were outside the window and unclaimed. They stay so, because a claim on a frame
  // outside the window fails its re-check. One look at the seats thus serves many frames.
  std::vector<uint32_t> free_;
  size_t free_count_ = 0;
};

inline uint32_t Writer::Lend(uint32_t generation) {
  const uint32_t slot = free_slot();
  --free_count_;
  LendSlot(slot, generation);
  return slot;
}

inline void Writer::LendSlot(uint32_t slot, uint32_t generation) {
  uses_[slot].held = kOnLoan;
  board_.loan_mark(slot).store(generation, std::memory_order_relaxed);
}

inline void Writer::Return(uint32_t slot) {
  uses_[slot].held = 0;
  board_.loan_mark(slot).store(0, std::memory_order_release);
}

[[gnu::always_inline]] inline uint64_t Writer::Publish(uint32_t slot) {
  const uint64_t sequence = ++head_;
  uses_[slot].busy_until = sequence + board_.geometry().depth();
  board_.header(slot).sequence.store(sequence, std::memory_order_relaxed);
  Board::WriteEntry(std::exchange(next_entry_, board_.EntryAfter(next_entry_)), sequence, slot);
  board_.head().store(sequence, std::memory_order_release);  // [publish]
  if (KnowsFreeSlot()) Announce();
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim], [sleep]
  for (const auto& entry : subscribers_) {
    const SeatWords& words = entry->seat.words();
    if (words.asleep.load(std::memory_order_relaxed) != 0 ||
        words.armed.load(std::memory_order_relaxed) != entry->rung) {
      Ring(*entry);
    }
  }
  return sequence;
}

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_WRITER_H_
