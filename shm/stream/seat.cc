#include "shm/stream/seat.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "shm/os/futex.h"
#include "shm/status_macros.h"

namespace tensorbroker::stream {

absl::StatusOr<Seat> Seat::Map(int fd) {
  TB_ASSIGN_OR_RETURN(
      Region region,
      Region::Map(fd, sizeof(SeatWords), {.writable = true, .populate = true, .dont_fork = true}));
  return Seat(std::move(region));
}

bool Seat::Admit(uint64_t head, uint64_t version, uint32_t room) const {
  words().room = room;
  uint64_t waiting = 0;
  words().admitted.compare_exchange_strong(waiting, head + 1);
  const uint64_t before = words().applied.exchange(version);
  return waiting == 0 || words().awaited.load() > before;
}

void Seat::Ring(int doorbell) const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // The doorbell first, so that a subscriber that the futex wakes finds the ring there to clear.
  if (words().armed.load(std::memory_order_relaxed) != 0) RingDoorbell(doorbell);
  FutexBump(words().bell);
}

void Seat::NoteFeed(uint64_t stream, uint64_t sequence) const {
  auto& feeds = words().feeds;
  auto* feed =
      std::ranges::find(feeds, stream, [](const Feed& each) { return each.stream.load(); });
  if (feed == feeds.end()) {  // An unused one, or else that of the oldest stream.
    feed = std::ranges::min_element(feeds, {}, [](const Feed& each) { return each.stream.load(); });
    feed->stream = stream;
  }
  feed->sequence.store(sequence, std::memory_order_relaxed);
}

uint64_t Seat::First() const {
  const uint64_t first = words().first.load(std::memory_order_relaxed);
  return first != 0 ? first : words().admitted.load(std::memory_order_relaxed);
}

uint64_t Seat::Pending(Window window) const {
  const uint64_t next = std::max(Cursor(), window.tail());
  return next > window.head ? 0 : window.head - next + 1;
}

Tally Seat::Count(uint64_t head, uint64_t pending, uint64_t taken_ahead) const {
  const uint64_t first = First();
  if (first == 0 || first > head) return {};
  const uint64_t owed = head - first + 1;
  pending = std::min(pending, owed);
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

void MarkAttended(int seat_fd) {
  struct flock whole{};
  whole.l_type = F_RDLCK;
  fcntl(seat_fd, F_OFD_SETLK, &whole);  // Only the seat's own subscriber could make it fail.
}

bool IsAttended(int seat_fd) {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  return fcntl(seat_fd, F_OFD_GETLK, &whole) != 0 || whole.l_type != F_UNLCK;
}

}  // namespace tensorbroker::stream
