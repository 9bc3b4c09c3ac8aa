#include "shm/stream/reader.h"

#include <sys/socket.h>

#include "shm/os/futex.h"

namespace tensorbroker::stream {
namespace {

// A bound on a loop that a broken publisher could keep going.
constexpr int kMostRings = 64;

}  // namespace

std::optional<Claimed> Reader::Take(uint64_t sequence, uint32_t claim) const {
  return TakeUnder(head(), sequence, claim);
}

void Reader::Pass(uint64_t sequence, bool delivered) const {
  SeatWords& words = seat().words();
  words.delivered.store(words.delivered.load(std::memory_order_relaxed) + (delivered ? 1 : 0),
                        std::memory_order_relaxed);
  words.cursor.store(sequence + 1, std::memory_order_release);
  if (!parts_.lossless) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [stall]
  if (words.stalled.load(std::memory_order_relaxed) != 0) FutexBump(words.progress);
}

void Reader::Sleep(absl::FunctionRef<bool()> changed, Deadline deadline) const {
  SeatWords& words = seat().words();
  const uint32_t bell = words.bell.load(std::memory_order_acquire);
  words.asleep.fetch_add(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [sleep]
  if (!changed()) FutexWait(words.bell, bell, deadline);
  words.asleep.fetch_sub(1, std::memory_order_relaxed);
}

void Reader::Arm(absl::FunctionRef<bool()> changed) const {
  char ring = 0;
  for (int count = 0; count < kMostRings; ++count) {
    if (recv(doorbell_ear(), &ring, 1, MSG_DONTWAIT) <= 0) break;
  }
  // Kept odd, so that it never wraps round to 0, which means that the doorbell is not in use.
  std::atomic<uint32_t>& armed = seat().words().armed;
  armed.fetch_or(1, std::memory_order_relaxed);
  armed.fetch_add(2, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [sleep]
  if (changed()) RingDoorbell(parts_.doorbell.get());
}

}  // namespace tensorbroker::stream
