// A subscriber's seat: the memory in which it tells the publisher what it holds and wants. No
// other subscriber sees it. The publisher and the daemon trust none of it.

#ifndef TENSORBROKER_SHM_STREAM_SEAT_H_
#define TENSORBROKER_SHM_STREAM_SEAT_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "shm/os/region.h"
#include "shm/stream/board.h"

namespace tensorbroker::stream {

// Says that the frames of another stream, up to `sequence`, need some of a seat's claims.
struct Feed {
  std::atomic<uint64_t> stream;  // Its id, or 0.
  std::atomic<uint64_t> sequence;
};

struct SeatWords {
  // The subscriber writes, and only when it waits. The publisher reads them for every frame.
  alignas(kLine) std::atomic<uint32_t> asleep;  // How many threads wait on `bell`.
  std::atomic<uint32_t> armed;                  // Raised to have the doorbell rung once.
  std::atomic<uint64_t> naps;                   // Raised for each wait.
  std::atomic<uint64_t> awaited;                // The value of `applied` that it waits for.

  // The publisher writes, or the daemon when there is none.
  alignas(kLine) std::atomic<uint64_t> admitted;  // 0, then the first sequence that it is owed.
  std::atomic<uint32_t> bell;                     // The subscriber's futex, so it raises it too.
  std::atomic<uint32_t> stalled;                  // How many threads wait on `progress`.
  std::atomic<uint32_t> progress;                 // The publisher's futex; both sides raise it.
  std::atomic<uint64_t> stalls;                   // As `naps`, for the publisher's waits.
  std::atomic<uint64_t> applied;                  // The version of the table that is in force.
  std::atomic<uint32_t> room;                     // The claim words that count, in that version.

  // The subscriber writes them for every frame. The publisher reads them only when it must.
  alignas(kLine) std::atomic<uint64_t> cursor;  // The next sequence that it wants; 0 at first.
  std::atomic<uint64_t> delivered;
  std::atomic<uint32_t> forward_only;  // Not 0: it wants no frame that is behind its cursor.
  std::array<std::atomic<uint32_t>, kMaxHeld> claims;  // A slot plus 1, or 0. Only `room` count.

  // The subscriber writes them once.
  std::atomic<uint64_t> first;  // Where it began, if it asked for frames from before `admitted`.
  std::atomic<uint64_t> key;    // A random number, to prove to a later daemon whose seat this is.

  // A subscriber that forwards writes them. The daemon reads them when it dies.
  std::array<Feed, 64> feeds;
  std::atomic<uint64_t> watched_through;  // The publisher writes it with Board::closed_through.
};
static_assert(offsetof(SeatWords, admitted) == 128 && offsetof(SeatWords, cursor) == 256);
static_assert(offsetof(SeatWords, naps) == 8 && offsetof(SeatWords, stalls) == 152);
static_assert(offsetof(SeatWords, claims) == 276 && offsetof(SeatWords, first) == 1304);

struct Tally {
  uint64_t delivered = 0;
  uint64_t dropped = 0;
  uint64_t pending = 0;
};

class Seat {
 public:
  static absl::StatusOr<Seat> Map(int fd);

  SeatWords& words() const { return *reinterpret_cast<SeatWords*>(region_.data()); }

  // The next sequence that the subscriber wants.
  uint64_t Cursor() const {
    const uint64_t cursor = words().cursor.load(std::memory_order_acquire);
    return cursor != 0 ? cursor : words().admitted.load(std::memory_order_relaxed);
  }

  // Calls `visit(slot)` for each claim on a slot below `slots`, in the first `room` words. [move]
  template <typename Visit>
  void ForEachClaim(uint32_t room, uint32_t slots, Visit visit) const {
    for (uint32_t index = std::min(room, kMaxHeld); index-- > 0;) {
      const uint32_t slot = words().claims[index].load(std::memory_order_acquire) - 1;
      if (slot < slots) visit(slot);
    }
  }

  // Lets the subscriber take frames, if it could not yet, and tells it that this version of the
  // table is in force. It gives whether the subscriber may be waiting for either, and so needs a
  // ring.
  bool Admit(uint64_t head, uint64_t version, uint32_t room) const;

  // Wakes the subscriber, however it waits, for a change that was stored before the call.
  void Ring(int doorbell) const;

  // Notes that frame `sequence` of `stream` needs one of the claims.
  void NoteFeed(uint64_t stream, uint64_t sequence) const;

  // The first frame that the subscriber is owed, or 0 before admission.
  uint64_t First() const;

  // How many of these frames it has yet to get.
  uint64_t Pending(Window window) const;

  // Adds up to the frames published since the first. `taken_ahead` is how many of the pending
  // frames the subscriber has taken by number, and so has counted as delivered too soon.
  Tally Count(uint64_t head, uint64_t pending, uint64_t taken_ahead = 0) const;

 private:
  explicit Seat(Region region) : region_(std::move(region)) {}

  Region region_;
};

// Whether a wait has begun since the count in `answered`, which this updates. Each wait is woken
// only once, because a woken thread may not run for many frames, or may be stopped.
inline bool NeedsWaking(uint32_t waiters, const std::atomic<uint64_t>& waits, uint64_t& answered) {
  if (waiters == 0) return false;
  const uint64_t count = waits.load(std::memory_order_acquire);  // [nap]
  return std::exchange(answered, count) != count;
}

// Makes the other end of a doorbell readable. It cannot block.
void RingDoorbell(int doorbell);

// Whether every copy of that other end has been closed.
bool HasHungUp(int doorbell);

// A publisher takes a lock on each seat's file, which the kernel keeps for as long as it maps that
// seat. With no daemon to say so, this is how a subscriber can tell that its publisher has gone.
void MarkAttended(int seat_fd);
bool IsAttended(int seat_fd);

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_SEAT_H_
