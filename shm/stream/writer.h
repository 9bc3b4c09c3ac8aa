// The publisher's half of the protocol in docs/streams-protocol.md, modelled in tests/model.
//
// Memory order. Arm may reorder any two accesses that x86 keeps in order, so each edge is stated.
//
// [publish]  Writer: bytes, header, entry; store head (release).
//            Reader: load head (acquire); entry, header, bytes. So a frame under head is whole.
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
// [stall]    The same with the roles turned: cursor for head, stalled for asleep. The cursor is
//            stored (release) after the re-check, so a lossless frame is claimed before it can
//            leave the window.

#ifndef TENSORBROKER_SHM_STREAM_WRITER_H_
#define TENSORBROKER_SHM_STREAM_WRITER_H_

#include <bitset>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shm/os/clock.h"
#include "shm/os/unique_fd.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"

namespace tensorbroker::stream {

// A subscriber, as its publisher knows it.
struct Listener {
  uint64_t id;
  Seat seat;
  UniqueFd doorbell;
  bool lossless;
  std::string process;
  uint32_t rung = 0;  // The value of `armed` that was last answered.
  std::atomic<bool> gone = false;

  // Sleeps until the cursor reaches `wanted` or the seat goes, or perhaps less long. Unlike the
  // Writer's methods, it is called without the lock.
  void AwaitCursor(uint64_t wanted, Deadline deadline) const;
};

using Listeners = std::vector<std::shared_ptr<Listener>>;

// Not thread-safe: the caller has one lock round every call.
class Writer {
 public:
  // Carries on from what an earlier publisher left. Set the listeners before acquiring.
  explicit Writer(Board board);

  const Board& board() const { return board_; }
  const Listeners& listeners() const { return listeners_; }

  // Replaces the whole list, and admits the seats that are new.
  void SetListeners(Listeners listeners);

  // Lends a slot that nobody can be reading. While fewer than `loans` are out and the seats have
  // room, there is one.
  std::optional<uint32_t> Acquire(uint32_t generation);

  // The slot that Acquire will give next, if it has one now.
  std::optional<uint32_t> NextSlot();

  // Ends a loan, published or not.
  void Return(uint32_t slot);

  // The least cursor with which a lossless subscriber loses nothing to the next frame.
  uint64_t WantedCursor() const { return board_.geometry().Oldest(head_ + 1); }

  // A lossless subscriber that is behind that, or null.
  std::shared_ptr<Listener> Blocker() const;

  // Publishes a slot that is on loan and whose header is written, but for its sequence number.
  uint64_t Publish(uint32_t slot);

  void End();

 private:
  void FindFreeSlots();

  Board board_;
  uint64_t head_;
  Listeners listeners_;
  std::bitset<kMaxSlots> on_loan_;
  // Slots that were outside the window and unclaimed. They stay so, because a claim on a frame
  // outside the window fails its re-check. One look at the seats thus serves many frames.
  std::vector<uint32_t> free_;
};

// These run for every frame, and are inline for the reason given in reader.h.

inline std::optional<uint32_t> Writer::NextSlot() {
  if (free_.empty()) FindFreeSlots();
  return free_.empty() ? std::nullopt : std::optional(free_.back());
}

inline std::optional<uint32_t> Writer::Acquire(uint32_t generation) {
  const std::optional<uint32_t> slot = NextSlot();
  if (!slot) return std::nullopt;
  free_.pop_back();
  on_loan_[*slot] = true;
  board_.loan_mark(*slot).store(generation, std::memory_order_relaxed);
  return slot;
}

inline std::shared_ptr<Listener> Writer::Blocker() const {
  for (const auto& listener : listeners_) {
    if (listener->lossless && listener->seat.Cursor() < WantedCursor()) return listener;
  }
  return nullptr;
}

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_WRITER_H_
