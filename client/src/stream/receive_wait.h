// One Receive's waiting: first polling, then sleeping.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_

#include <array>
#include <atomic>
#include <optional>

#include "client/src/stream/frame_source.h"
#include "shm/os/clock.h"
#include "shm/os/cpu.h"

namespace tensorbroker::internal {

// Whether frames can be expected. Each outage has a different value, so each is reported once.
struct StreamHealth {
  stream::Presence presence;
  uint32_t outage =
      0;  // Not 0: the subscriber is shut out, or is orphaned and has heard nothing for long.

  bool troubled() const { return outage != 0 || !(presence.live() || presence.superseded()); }
  friend bool operator==(StreamHealth, StreamHealth) = default;
};

// What a subscriber can see with no lock. It looks before it tries for a frame, and if it gets
// none, it waits until this has changed.
struct Sight {
  static Sight Of(const FrameSource& source, const std::atomic<uint32_t>& changes) {
    // The presence before the head, so that the last frames come before the news that they were the
    // last.
    return {changes.load(std::memory_order_acquire), source.presence(),
            source.reader.seat().words().applied.load(std::memory_order_acquire),
            source.reader.window().head};
  }

  uint32_t changes;  // That this process has made.
  stream::Presence presence;
  uint64_t applied;
  uint64_t head;

  friend bool operator==(const Sight&, const Sight&) = default;
};

// Where the frames of recent slots began, by the slot's low bits. They are only prefetched.
class FrameHints {
 public:
  void Note(uint32_t slot, const std::byte* first_byte) {
    first_bytes_[slot % kCount].store(first_byte, std::memory_order_relaxed);
  }

  // The cache lines that a frame's reader wants first.
  struct Lines {
    const void* header;
    const void* first_byte;

    void Prefetch() const {
      PrefetchToRead(header);
      PrefetchToRead(first_byte);
    }
  };
  Lines In(const stream::Board& board, uint32_t slot) const {
    return {&board.header(slot), first_bytes_[slot % kCount].load(std::memory_order_relaxed)};
  }

 private:
  static constexpr size_t kCount = 64;

  std::array<std::atomic<const std::byte*>, kCount> first_bytes_ = {};
};

// The clock costs about as much as taking a frame, so it is read only once a wait has begun.
class ReceiveWait {
 public:
  // One that is `patient` waits a while past its timeout for the daemon's answer, if a frame that
  // is due needs that.
  explicit ReceiveWait(absl::Duration timeout, bool patient = true)
      : timeout_(timeout), patient_(patient) {}

  // Whether to wait. `answer_by` is how long the daemon's answer is worth waiting for, if one is
  // due.
  bool HasTime(Deadline answer_by);

  // Whether this thread must hear of `health` though another has, since it came during the wait.
  bool IsNews(StreamHealth health) { return health != *(began_ = began_.value_or(health)); }

  // Waits a while, perhaps until the sight is no longer `seen`, or `fences` is readable if that is
  // not -1.
  absl::Status Wait(const FrameSource& source, const std::atomic<uint32_t>& changes, Sight seen,
                    const FrameHints& hints, absl::Duration spin, int fences);

  Deadline deadline() {
    if (!deadline_) deadline_ = Deadline::After(timeout_);
    return awaits_answer_ ? std::max(*deadline_, answer_by_) : *deadline_;
  }

 private:
  const absl::Duration timeout_;
  const bool patient_;
  Deadline answer_by_ = Deadline::At(0);
  std::optional<StreamHealth> began_;  // How things were when it first had to wait.
  bool awaits_answer_ = false;
  bool polled_ = false;
  std::optional<Deadline> deadline_;
  std::optional<Deadline> polling_until_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_
