// The part of a subscriber that needs no lock: the protocol's reader, and the stream's health.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_STREAM_MONITOR_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_STREAM_MONITOR_H_

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "client/src/fork.h"
#include "client/src/stream/pool.h"
#include "shm/os/cpu.h"
#include "shm/stream/reader.h"

namespace tensorbroker::internal {

// Whether frames can be expected. Each outage has a different value, so each is reported once.
struct alignas(8) StreamHealth {
  stream::Presence presence;
  uint32_t silence;  // Not 0: the stream is orphaned, and has gone quiet.

  bool troubled() const { return !presence.live() || silence != 0; }
  friend bool operator==(StreamHealth, StreamHealth) = default;
};

// Thread-safe.
class StreamMonitor {
 public:
  explicit StreamMonitor(stream::Reader::Parts parts)
      : reader(std::move(parts)), first_bytes_(reader.board().geometry().slots()) {}

  // The cache lines that a frame's reader wants first.
  struct Lines {
    const void* header;
    const void* first_byte;

    void Prefetch() const {
      PrefetchToRead(header);
      PrefetchToRead(first_byte);
    }
  };
  // A guess, from the publisher's announcement and the pool that was last expected.
  Lines LinesOf(uint64_t sequence) const {
    const uint32_t slot = reader.board().LikelySlotOf(sequence);
    return {&reader.board().header(slot), first_bytes_[slot].load(std::memory_order_relaxed)};
  }
  void Expect(const Pool& pool) {
    for (const uint32_t slot : pool.slots)
      first_bytes_[slot].store(pool.first_bytes[slot], std::memory_order_relaxed);
  }

  StreamHealth health() const {
    const stream::Presence presence = reader.board().presence();
    const uint32_t silences = silences_.load(std::memory_order_acquire);
    const bool silent = silences != 0 && !presence.ended() && silent_at_ == reader.head();
    return {presence, silent ? silences : 0};
  }

  // Whether `now` is an outage that has not been reported yet. It then counts as reported.
  bool Report(StreamHealth now) { return now.troubled() && reported_.exchange(now) != now; }

  // Whether this seat will never heal, since the stream has been created again or is gone for good.
  bool abandoned() const { return abandoned_.load(std::memory_order_acquire); }
  void Abandon() {
    abandoned_ = true;
    reader.Wake();
  }
  // Whether another seat is ready to take this one's place.
  bool replaced() const { return replaced_.load(std::memory_order_acquire); }
  void MarkReplaced() {
    replaced_ = true;
    reader.Wake();
  }

  // Whether Receive has a frame or news to give. The seat must be admitted.
  bool HasNews() const {
    const StreamHealth now = health();
    return reader.HasFrame() || (now.troubled() && reported_.load() != now) || replaced();
  }

  // With no daemon, nobody says when the publisher dies. Silence is the only sign. One thread at a
  // time calls these two.
  void ListenForSilence() {
    const uint64_t head = reader.head();
    if (std::exchange(last_seen_, head) != head) quiet_until_ = Deadline::After(absl::Seconds(1));
    if (!quiet_until_.passed() || silent_at_ == head) return;
    silent_at_ = head;
    ++silences_;
    reader.Wake();
  }
  void Healed() { last_seen_ = silent_at_ = kNoHead; }

  const stream::Reader reader;

 private:
  static constexpr uint64_t kNoHead = UINT64_MAX;

  std::vector<std::atomic<const std::byte*>> first_bytes_;
  const ForkCleanup close_doorbell_{reader.doorbell()};
  const ForkCleanup close_ear_{reader.doorbell_ear()};
  std::atomic<StreamHealth> reported_;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> replaced_ = false;
  std::atomic<uint32_t> silences_ = 0;
  std::atomic<uint64_t> silent_at_ = kNoHead;
  uint64_t last_seen_ = kNoHead;
  Deadline quiet_until_ = Deadline::Never();
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_STREAM_MONITOR_H_
