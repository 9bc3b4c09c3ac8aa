#include "shm/stream/reader.h"

#include <sys/socket.h>

#include "shm/os/futex.h"
#include "shm/os/interruption.h"

namespace tensorbroker::stream {
namespace {

// Bounds on loops that a broken publisher could keep going.
constexpr int kMostTakes = 64;
constexpr int kMostRings = 64;

}  // namespace

void Reader::Rewind(uint64_t first) const {
  if (first >= words_.admitted.load(std::memory_order_acquire)) return;
  // This is the one time that a cursor falls. The publisher looks for that before each frame, so a
  // lossless subscriber has no gap after the first that it takes.
  words_.first.store(first, std::memory_order_relaxed);
  words_.cursor.store(std::max(first, window().tail()), std::memory_order_release);
}

std::optional<int64_t> Reader::TimestampOf(uint64_t sequence) const {
  if (!window().Has(sequence)) return std::nullopt;
  const uint64_t slot = board_.SlotOf(sequence);
  if (!board_.IsSlot(slot)) return std::nullopt;
  const int64_t timestamp = board_.header(slot).timestamp_ns.load(std::memory_order_acquire);
  // [claim] A header is written again only after a window that has left it behind, and a fence.
  if (!window().Has(sequence)) return std::nullopt;
  return timestamp;
}

Claimed Reader::TakeNext(uint32_t claim) const {
  for (int attempt = 0; attempt < kMostTakes; ++attempt) {
    const Window frames = window();
    uint64_t due = Due(frames);
    if (due == 0) break;
    // A publisher that outruns two takes in a row would do so for good at the window's edge.
    if (attempt > 1 && !lossless_) due += (frames.head - due) / 2;
    if (const Claimed frame = Take(due, frames, claim)) return frame;
    Pass(due);
  }
  return {};
}

Claimed Reader::TakeForwarded(uint64_t sequence, uint32_t slot, uint32_t claim) const {
  if (sequence == 0 || !board_.IsSlot(slot)) return {};
  words_.claims[claim].store(slot + 1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [reclaim]
  if (sequence <= window().head &&
      board_.header(slot).sequence.load(std::memory_order_acquire) == sequence)
    return {sequence, slot};
  Release(claim);
  return {};
}

bool Reader::IsWatched(Claimed frame) const {
  if (frame.sequence > board_.closed_through().load()) return true;
  return frame.sequence <= words_.watched_through.load() &&
         board_.header(frame.slot).sequence.load() == frame.sequence;  // [reclaim]
}

void Reader::WakeStalled() const {
  SeatWords& words = seat().words();
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [stall]
  if (NeedsWaking(words.stalled.load(std::memory_order_relaxed), words.stalls, woken_)) {
    FutexBump(words.progress);
  }
}

void OwnSeat::Sleep(absl::FunctionRef<bool()> changed, Deadline deadline) const {
  SeatWords& words = seat.words();
  const uint32_t bell = words.bell.load(std::memory_order_acquire);
  words.naps.fetch_add(1, std::memory_order_release);  // [nap]
  words.asleep.fetch_add(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [sleep]
  if (!changed()) InterruptibleWait(words.bell, bell, deadline);
  words.asleep.fetch_sub(1, std::memory_order_relaxed);
}

void OwnSeat::Silence() const {
  char ring = 0;
  for (int count = 0; count < kMostRings; ++count) {
    if (recv(doorbell_read_fd.get(), &ring, 1, MSG_DONTWAIT) <= 0) break;
  }
}

void OwnSeat::Arm() const {
  // Kept odd, so that it never wraps round to 0, which means that the doorbell is not in use.
  std::atomic<uint32_t>& armed = seat.words().armed;
  armed.fetch_or(1, std::memory_order_relaxed);
  armed.fetch_add(2, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // [sleep]
}

}  // namespace tensorbroker::stream
