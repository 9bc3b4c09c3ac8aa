// A subscriber's seat: the memory in which it tells the publisher what it holds and wants. No
// other subscriber sees it. The publisher and the daemon trust none of it.

#ifndef TENSORBROKER_SHM_STREAM_SEAT_H_
#define TENSORBROKER_SHM_STREAM_SEAT_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "shm/os/region.h"
#include "shm/stream/geometry.h"

namespace tensorbroker::stream {

struct SeatWords {
  // The subscriber writes, and only when it waits. The publisher reads them for every frame.
  alignas(kLine) std::atomic<uint32_t> asleep;  // How many threads wait on `bell`.
  std::atomic<uint32_t> armed;                  // Raised to have the doorbell rung once.
  std::atomic<uint64_t> naps;                   // Raised for each wait.

  // The publisher writes, or the daemon when there is none.
  alignas(kLine) std::atomic<uint64_t> admitted;  // 0, then the first sequence that it is owed.
  std::atomic<uint32_t> bell;                     // The subscriber's futex, so it raises it too.
  std::atomic<uint32_t> stalled;                  // How many threads wait on `progress`.
  std::atomic<uint32_t> progress;                 // The publisher's futex; both sides raise it.
  std::atomic<uint64_t> stalls;                   // As `naps`, for the publisher's waits.

  // The subscriber writes them for every frame. The publisher reads them only when it must.
  alignas(kLine) std::atomic<uint64_t> cursor;  // The next sequence that it wants; 0 at first.
  std::atomic<uint64_t> delivered;
  std::array<std::atomic<uint32_t>, kMaxHeld> claims;  // A slot plus 1, or 0. Only max_held count.

  // The subscriber writes them once.
  std::atomic<uint64_t> first;  // Where it began, if it asked for frames from before `admitted`.
  std::atomic<uint64_t> key;    // A random number, to prove to a later daemon whose seat this is.
};
static_assert(offsetof(SeatWords, admitted) == 128 && offsetof(SeatWords, cursor) == 256);
static_assert(offsetof(SeatWords, naps) == 8 && offsetof(SeatWords, stalls) == 152);
static_assert(offsetof(SeatWords, claims) == 272 && offsetof(SeatWords, first) == 1296);

struct Tally {
  uint64_t delivered = 0;
  uint64_t dropped = 0;
  uint64_t pending = 0;
};

class Seat {
 public:
  static absl::StatusOr<Seat> Map(int fd, uint32_t max_held);

  SeatWords& words() const { return *reinterpret_cast<SeatWords*>(region_.data()); }
  uint32_t max_held() const { return max_held_; }

  // The next sequence that the subscriber wants.
  uint64_t Cursor() const {
    const uint64_t cursor = words().cursor.load(std::memory_order_acquire);
    return cursor != 0 ? cursor : words().admitted.load(std::memory_order_relaxed);
  }

  // Calls `visit(slot)` for each claim on a slot below `slots`.
  template <typename Visit>
  void ForEachClaim(uint32_t slots, Visit visit) const {
    for (uint32_t index = 0; index < max_held_; ++index) {
      const uint32_t slot = words().claims[index].load(std::memory_order_acquire) - 1;
      if (slot < slots) visit(slot);
    }
  }

  // Lets the subscriber take frames, if it could not yet. Ring it afterwards.
  void Admit(uint64_t head) const;

  // Wakes the subscriber, however it waits, for a change that was stored before the call.
  void Ring(int doorbell) const;

  // The first frame that the subscriber is owed, or 0 before admission.
  uint64_t First() const;

  // Adds up to the frames published since that one. `taken_ahead` is how many of the pending frames
  // the subscriber has taken by number, and so has counted as delivered too soon.
  Tally Count(uint64_t head, Geometry geometry, uint64_t taken_ahead = 0) const;

 private:
  Seat(Region region, uint32_t max_held) : region_(std::move(region)), max_held_(max_held) {}

  Region region_;
  uint32_t max_held_;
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

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_SEAT_H_
