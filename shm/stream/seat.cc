#include "shm/stream/seat.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "shm/os/futex.h"
#include "shm/status_macros.h"

namespace tensorbroker::stream {

absl::StatusOr<Seat> Seat::Map(int fd, uint32_t max_held) {
  TB_RETURN_IF_ERROR(CheckMaxHeld(max_held));
  TB_ASSIGN_OR_RETURN(
      Region region,
      Region::Map(fd, sizeof(SeatWords), {.writable = true, .populate = true, .dont_fork = true}));
  return Seat(std::move(region), max_held);
}

void Seat::Admit(uint64_t head) const {
  uint64_t waiting = 0;
  std::atomic<uint64_t>& admitted = words().admitted;
  if (admitted.load(std::memory_order_relaxed) == 0)
    admitted.compare_exchange_strong(waiting, head + 1);
}

void Seat::Ring(int doorbell) const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // The doorbell first, so that a subscriber that the futex wakes finds the ring there to clear.
  if (words().armed.load(std::memory_order_relaxed) != 0) RingDoorbell(doorbell);
  FutexBump(words().bell);
}

uint64_t Seat::First() const {
  const uint64_t first = words().first.load(std::memory_order_relaxed);
  return first != 0 ? first : words().admitted.load(std::memory_order_relaxed);
}

Tally Seat::Count(uint64_t head, Geometry geometry, uint64_t taken_ahead) const {
  const uint64_t first = First();
  if (first == 0 || first > head) return {};
  const uint64_t owed = head - first + 1;
  const uint64_t next = std::max({Cursor(), first, geometry.Oldest(head)});
  const uint64_t pending = next > head ? 0 : head - next + 1;
  const uint64_t delivered =
      std::min(words().delivered.load(std::memory_order_relaxed) - taken_ahead, owed - pending);
  return {.delivered = delivered, .dropped = owed - pending - delivered, .pending = pending};
}

void RingDoorbell(int doorbell) {
  // It fails only if the socket is full, and so readable, or if nobody listens any more.
  send(doorbell, "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool HasHungUp(int doorbell) {
  pollfd end{doorbell, 0, 0};
  return poll(&end, 1, 0) == 1 && (end.revents & POLLHUP) != 0;
}

}  // namespace tensorbroker::stream
