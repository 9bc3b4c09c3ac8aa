#include "shm/stream/reader.h"

#include <sys/socket.h>

#include "shm/os/cpu.h"
#include "shm/os/futex.h"

namespace tensorbroker::stream {
namespace {

// Bounds on loops that a broken publisher could keep going.
constexpr int kMostTakes = 64;
constexpr int kMostRings = 64;

}  // namespace

void Reader::Rewind(uint64_t history, uint64_t floor) const {
  SeatWords& words = seat().words();
  const uint64_t admitted = words.admitted.load(std::memory_order_acquire);
  const uint64_t wanted = admitted - std::min(history, admitted);
  const uint64_t first = std::max({wanted, floor, board().geometry().Oldest(head())});
  if (first >= admitted) return;
  // This is the one time that a cursor falls. A publisher that misses it still keeps every frame
  // from `admitted` on.
  words.first.store(first, std::memory_order_relaxed);
  words.cursor.store(first, std::memory_order_release);
}

std::optional<int64_t> Reader::TimestampOf(uint64_t sequence) const {
  const Geometry& geometry = board().geometry();
  if (!geometry.InWindow(sequence, head())) return std::nullopt;
  const uint64_t slot = board().SlotOf(sequence);
  if (!board().IsSlot(slot)) return std::nullopt;
  const int64_t timestamp = board().header(slot).timestamp_ns.load(std::memory_order_acquire);
  // [claim] A header is written again only after a head that has left it behind, and a fence.
  if (!geometry.InWindow(sequence, head())) return std::nullopt;
  return timestamp;
}

Claimed Reader::TakeLater(uint64_t lost, uint32_t claim) const {
  for (int attempt = 1; attempt < kMostTakes; ++attempt) {
    Pass(lost);
    const uint64_t newest = head();
    lost = Due(newest);
    if (lost == 0) break;
    // A publisher that outruns two takes in a row would do so for good at the window's edge.
    if (attempt > 1 && !parts_.lossless) lost += (newest - lost) / 2;
    if (const Claimed frame = Take(lost, newest, claim)) return frame;
  }
  return {};
}

void Reader::WakeStalled() const {
  SeatWords& words = seat().words();
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [stall]
  if (NeedsWaking(words.stalled.load(std::memory_order_relaxed), words.stalls, woken_)) {
    FutexBump(words.progress);
  }
}

void Reader::Sleep(absl::FunctionRef<bool()> changed, Deadline deadline) const {
  SeatWords& words = seat().words();
  const uint32_t bell = words.bell.load(std::memory_order_acquire);
  words.naps.fetch_add(1, std::memory_order_release);  // [nap]
  words.asleep.fetch_add(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [sleep]
  if (!changed()) FutexWait(words.bell, bell, deadline);
  PrefetchToRead(&board().head());  // Both lines then travel at once.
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
