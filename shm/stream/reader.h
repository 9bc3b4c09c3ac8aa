// The subscriber's half of the protocol in docs/streams-protocol.md. The labels in brackets refer
// to the memory-order argument in writer.h.

#ifndef TENSORBROKER_SHM_STREAM_READER_H_
#define TENSORBROKER_SHM_STREAM_READER_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "shm/os/clock.h"
#include "shm/os/unique_fd.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"

namespace tensorbroker::stream {

// A claimed frame, or none. This is not a std::optional, which would be written with two stores and
// read back with one load, and so stall on store forwarding.
struct Claimed {
  uint64_t sequence = 0;  // 0: none.
  uint32_t slot = 0;

  explicit operator bool() const { return sequence != 0; }
};

// A seat and both ends of its doorbell. It outlasts a board that is superseded.
struct OwnSeat {
  Seat seat;
  UniqueFd doorbell = {};
  UniqueFd doorbell_read_fd = {};
  bool latest = false;
  bool lossless = false;

  // Sleeps until the bell rings, unless `changed` says that there is no need. It may wake early.
  void Sleep(absl::FunctionRef<bool()> changed, Deadline deadline) const;

  // Makes the doorbell silent. After Arm, the next frame rings it: look for news once more then.
  void Silence() const;
  void Arm() const;

  // Wakes this subscriber's own waiters.
  void Wake() const { seat.Ring(doorbell.get()); }
};

// Rewind, the Take calls, Pass and CountDelivery need one lock round them, and an admitted seat.
// The rest is thread-safe. A `claim` is the index of a claim word, below the seat's room.
class Reader {
 public:
  // A `backlog` of 0 stands for the board's depth.
  Reader(Board board, std::shared_ptr<const OwnSeat> own, uint32_t backlog)
      : board_(std::move(board)),
        own_(std::move(own)),
        backlog_(backlog != 0 ? backlog : board_.geometry().depth()) {}

  const Board& board() const { return board_; }
  const std::shared_ptr<const OwnSeat>& own() const { return own_; }
  const Seat& seat() const { return own_->seat; }
  uint32_t backlog() const { return backlog_; }

  Window window() const { return board_.window(); }
  bool admitted() const { return words_.admitted.load(std::memory_order_acquire) != 0; }

  // The frame to take next, or 0.
  uint64_t Due(Window frames) const {
    const uint64_t due = std::max(seat().Cursor(), frames.Last(reach_).tail());
    return due <= frames.head ? due : 0;
  }
  bool HasFrame() const { return Due(window()) != 0; }

  // Before the first take: is owed the frames from `first` on, though they came before admission.
  void Rewind(uint64_t first) const;

  // A frame's timestamp, read with no claim. Nothing if the frame is not in the window.
  std::optional<int64_t> TimestampOf(uint64_t sequence) const;

  // Claims a frame in a free claim word, if it is in the window, which was `frames` a moment ago.
  Claimed Take(uint64_t sequence, Window frames, uint32_t claim) const {
    return frames.Has(sequence) ? Claim(sequence, board_.SlotOf(sequence), claim) : Claimed();
  }

  // Claims a frame that a forwarder holds, which need not be in the window. It fails if the
  // forwarder has let go, and the publisher has taken the slot back.
  Claimed TakeForwarded(uint64_t sequence, uint32_t slot, uint32_t claim) const;

  // Whether a frame in imported memory, which has just been claimed, stays intact though its
  // publisher has gone.
  bool IsWatched(Claimed frame) const;

  // Claims the frame after the last that was passed, if that is the one that is due.
  Claimed TakeAtCursor(uint64_t head, uint32_t claim) const {
    const bool due = head - cursor_ < reach_;
    return due ? Claim(cursor_, board_.SlotOf(cursor_, entry_at_cursor_), claim) : Claimed();
  }
  // Moves the cursor past the frame that TakeAtCursor gave.
  void PassAtCursor() const { MoveCursor(cursor_ + 1, board_.NearEntryAfter(entry_at_cursor_)); }

  // Claims the frame that is due, or a later one if that has gone. It stays due until Pass.
  Claimed TakeNext(uint32_t claim) const;

  // Moves the cursor past `sequence`. A frame behind the cursor counts as dropped unless
  // CountDelivery was called for it.
  void Pass(uint64_t sequence) const { MoveCursor(sequence + 1, board_.NearEntry(sequence + 1)); }

  // Wants no more frames, so the publisher never waits for this seat again.
  void Retire() const { Pass(INT64_MAX); }

  void CountDelivery() const {
    words_.delivered.store(words_.delivered.load(std::memory_order_relaxed) + 1,
                           std::memory_order_relaxed);
  }

  void Release(uint32_t claim) const {
    words_.claims[claim].store(0, std::memory_order_release);  // [release]
  }

  // Moves a claim to a free word that is lower. [move]
  void MoveClaim(uint32_t from, uint32_t to) const {
    words_.claims[to].store(words_.claims[from].load(std::memory_order_relaxed),
                            std::memory_order_release);
    Release(from);
  }

 private:
  // For a frame that was published, and what its entry says.
  Claimed Claim(uint64_t sequence, uint64_t slot, uint32_t claim) const {
    if (!board_.IsSlot(slot)) return {};
    words_.claims[claim].store(slot + 1, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim]
    if (const Window now = window(); now.head - sequence < now.length) [[likely]]
      return {sequence, static_cast<uint32_t>(slot)};
    Release(claim);
    return {};
  }

  void MoveCursor(uint64_t cursor, Board::Entry* entry) const {
    cursor_ = cursor;
    entry_at_cursor_ = entry;
    words_.cursor.store(cursor, std::memory_order_release);
    if (lossless_) WakeStalled();
  }

  void WakeStalled() const;

  const Board board_;
  const std::shared_ptr<const OwnSeat> own_;
  const uint32_t backlog_;
  SeatWords& words_ = own_->seat.words();
  const bool lossless_ = own_->lossless;
  // How far behind the head a frame at the cursor can be, and still be due.
  const uint32_t reach_ = own_->latest ? 1 : backlog_;
  // As the last pass left them. Until the first, no head is within reach.
  mutable uint64_t cursor_ = uint64_t{1} << 63;
  mutable Board::Entry* entry_at_cursor_ = board_.NearEntry(0);
  mutable uint64_t woken_ = 0;  // The value of `stalls` that was last answered.
};

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_READER_H_
