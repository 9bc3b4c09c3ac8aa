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

struct Claimed {
  uint64_t sequence;
  uint32_t slot;
};

// Take, TakeNext and Pass need one lock round them, and an admitted seat. The rest is thread-safe.
// A `claim` is the index of a claim word, below max_held.
class Reader {
 public:
  struct Parts {
    Board board;
    Seat seat;
    UniqueFd doorbell;
    UniqueFd doorbell_ear;
    bool latest;
    bool lossless;
  };

  explicit Reader(Parts parts) : parts_(std::move(parts)) {}

  const Board& board() const { return parts_.board; }
  const Seat& seat() const { return parts_.seat; }
  int doorbell_ear() const { return parts_.doorbell_ear.get(); }

  uint64_t head() const { return board().head().load(std::memory_order_acquire); }  // [publish]
  bool admitted() const { return seat().words().admitted.load(std::memory_order_acquire) != 0; }
  bool HasFrame() const { return head() >= seat().Cursor(); }

  // Claims a frame in a free claim word, if it is in the window.
  std::optional<Claimed> Take(uint64_t sequence, uint32_t claim) const;

  // Claims the frame that is due, if there is one. It stays due until Pass.
  std::optional<Claimed> TakeNext(uint32_t claim) const;

  // Moves the cursor past `sequence`. What was skipped on the way counts as dropped.
  void Pass(uint64_t sequence, bool delivered) const;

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
  std::optional<Claimed> TakeUnder(uint64_t newest, uint64_t sequence, uint32_t claim) const;

  Parts parts_;
};

// These run for every frame. Called across files, each optional would go through memory in two
// stores and come back in one load, which stalls the core.

inline std::optional<Claimed> Reader::TakeUnder(uint64_t newest, uint64_t sequence,
                                                uint32_t claim) const {
  const Geometry& geometry = board().geometry();
  if (!geometry.InWindow(sequence, newest)) return std::nullopt;
  const std::optional<uint32_t> slot = board().SlotOf(sequence);
  if (!slot) return std::nullopt;
  seat().words().claims[claim].store(*slot + 1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim]
  if (geometry.InWindow(sequence, head())) return Claimed{sequence, *slot};
  Release(claim);
  return std::nullopt;
}

inline std::optional<Claimed> Reader::TakeNext(uint32_t claim) const {
  constexpr int kMostTakes = 64;  // A broken publisher could keep this going.
  for (int attempt = 0; attempt < kMostTakes; ++attempt) {
    const uint64_t newest = head();
    const uint64_t cursor = seat().Cursor();
    if (newest < cursor) break;
    const uint64_t due =
        parts_.latest ? newest : std::max(cursor, board().geometry().Oldest(newest));
    if (const std::optional<Claimed> frame = TakeUnder(newest, due, claim)) return frame;
    Pass(due, /*delivered=*/false);
  }
  return std::nullopt;
}

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_READER_H_
