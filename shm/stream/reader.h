// The subscriber's half of the protocol in docs/streams-protocol.md. The labels in brackets refer
// to the memory-order argument in writer.h.

#ifndef TENSORBROKER_SHM_STREAM_READER_H_
#define TENSORBROKER_SHM_STREAM_READER_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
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

// Rewind, the Take calls, Pass and CountDelivery need one lock round them, and an admitted seat.
// The rest is thread-safe. A `claim` is the index of a claim word, below max_held.
class Reader {
 public:
  struct Parts {
    Board board;
    Seat seat;
    UniqueFd doorbell = {};
    UniqueFd doorbell_ear = {};
    bool latest = false;
    bool lossless;
  };

  explicit Reader(Parts parts) : parts_(std::move(parts)) {}

  const Board& board() const { return parts_.board; }
  const Seat& seat() const { return parts_.seat; }
  int doorbell() const { return parts_.doorbell.get(); }
  int doorbell_ear() const { return parts_.doorbell_ear.get(); }

  uint64_t head() const { return board().head().load(std::memory_order_acquire); }  // [publish]
  bool admitted() const { return seat().words().admitted.load(std::memory_order_acquire) != 0; }
  bool HasFrame() const { return head() >= seat().Cursor(); }

  // The frame to take next when the head is `newest`, or 0.
  uint64_t Due(uint64_t newest) const {
    const uint64_t cursor = seat().Cursor();
    if (newest < cursor) return 0;
    return parts_.latest ? newest : std::max(cursor, board().geometry().Oldest(newest));
  }

  // Before the first take: starts with the last `history` frames from before admission, as far as
  // the window has them, but with none before `floor`.
  void Rewind(uint64_t history, uint64_t floor) const;

  // A frame's timestamp, read with no claim. Nothing if the frame is not in the window.
  std::optional<int64_t> TimestampOf(uint64_t sequence) const;

  // Claims a frame in a free claim word, if it is in the window. `newest` is a head that was
  // loaded.
  Claimed Take(uint64_t sequence, uint64_t newest, uint32_t claim) const {
    if (!board().geometry().InWindow(sequence, newest)) return {};
    return Claim(sequence, board().SlotOf(sequence), claim);
  }

  // Claims the frame after the last that was passed, if that is the one that is due.
  Claimed TakeAtCursor(uint64_t newest, uint32_t claim) const {
    const bool due = newest - cursor_ < reach_;
    return due ? Claim(cursor_, Board::SlotIn(entry_at_cursor_, cursor_), claim) : Claimed();
  }
  // Moves the cursor past the frame that TakeAtCursor gave.
  void PassAtCursor() const { MoveCursor(cursor_ + 1, board().EntryAfter(entry_at_cursor_)); }

  // Claims the frame that is due, or a later one if that has gone. It stays due until Pass.
  Claimed TakeNext(uint64_t newest, uint32_t claim) const {
    const uint64_t due = Due(newest);
    const Claimed frame = Take(due, newest, claim);
    return frame || due == 0 ? frame : TakeLater(due, claim);
  }

  // Moves the cursor past `sequence`. A frame behind the cursor counts as dropped unless
  // CountDelivery was called for it.
  void Pass(uint64_t sequence) const { MoveCursor(sequence + 1, board().EntryOf(sequence + 1)); }

  // Wants no more frames, so the publisher never waits for this seat again.
  void Retire() const { Pass(INT64_MAX); }

  void CountDelivery() const {
    std::atomic<uint64_t>& delivered = seat().words().delivered;
    delivered.store(delivered.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  void Release(uint32_t claim) const {
    seat().words().claims[claim].store(0, std::memory_order_release);  // [release]
  }

  // Sleeps until the bell rings, unless `changed` says that there is no need. It may wake early.
  void Sleep(absl::FunctionRef<bool()> changed, Deadline deadline) const;

  // Leaves the doorbell readable if `changed`, and otherwise silent until the next ring.
  void Arm(absl::FunctionRef<bool()> changed) const;

  // Wakes this subscriber's own waiters.
  void Wake() const { seat().Ring(parts_.doorbell.get()); }

 private:
  // For a frame that was in the window, and what its entry says.
  Claimed Claim(uint64_t sequence, uint64_t slot, uint32_t claim) const {
    if (!board().IsSlot(slot)) return {};
    seat().words().claims[claim].store(slot + 1, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim]
    if (head() - sequence < board().geometry().depth()) [[likely]]
      return {sequence, static_cast<uint32_t>(slot)};
    Release(claim);
    return {};
  }

  void MoveCursor(uint64_t cursor, Board::Entry* entry) const {
    cursor_ = cursor;
    entry_at_cursor_ = entry;
    seat().words().cursor.store(cursor, std::memory_order_release);
    if (parts_.lossless) WakeStalled();
  }

  Claimed TakeLater(uint64_t lost, uint32_t claim) const;
  void WakeStalled() const;

  Parts parts_;
  // How far behind the head a frame at the cursor can be, and still be due.
  const uint64_t reach_ = parts_.latest ? 1 : board().geometry().depth();
  // As the last pass left them. Until the first, no head is within reach.
  mutable uint64_t cursor_ = uint64_t{1} << 63;
  mutable Board::Entry* entry_at_cursor_ = board().EntryOf(0);
  mutable uint64_t woken_ = 0;  // The value of `stalls` that was last answered.
};

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_READER_H_
