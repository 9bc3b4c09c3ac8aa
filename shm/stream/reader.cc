#include "shm/stream/reader.h"

#include <sys/socket.h>

#include <algorithm>

#include "shm/os/cpu.h"
#include "shm/os/futex.h"

namespace tensorbroker::stream {
namespace {

// Bounds on loops that a broken publisher could keep going.
constexpr int kMostTakes = 64;
constexpr int kMostRings = 64;

}  // namespace

std::optional<Claimed> Reader::Take(uint64_t sequence, uint32_t claim) const {
  return TakeUnder(head(), sequence, claim);
}

std::optional<Claimed> Reader::TakeUnder(uint64_t newest, uint64_t sequence, uint32_t claim) const {
  const Geometry& geometry = board().geometry();
  if (!geometry.InWindow(sequence, newest)) return std::nullopt;
  const std::optional<uint32_t> slot = board().SlotOf(sequence);
  if (!slot) return std::nullopt;
  PrefetchToRead(&board().header(*slot));  // It travels while the fence drains.
  seat().words().claims[claim].store(*slot + 1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [claim]
  if (geometry.InWindow(sequence, head())) return Claimed{sequence, *slot};
  Release(claim);
  return std::nullopt;
}

std::optional<Claimed> Reader::TakeNext(uint32_t claim) const {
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
