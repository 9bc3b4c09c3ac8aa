// The subscriber's half of the protocol in docs/streams-protocol.md. The labels in brackets refer
// to the memory-order argument in writer.h.

#ifndef TENSORBROKER_SHM_STREAM_READER_H_
#define TENSORBROKER_SHM_STREAM_READER_H_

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

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_READER_H_
