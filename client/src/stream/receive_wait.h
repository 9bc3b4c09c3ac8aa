// One Receive's waiting: first polling, then sleeping.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_

#include <optional>
#include <utility>

#include "client/src/stream/stream_monitor.h"
#include "shm/os/cpu.h"

namespace tensorbroker::internal {

// The clock costs about as much as taking a frame, so it is read only once a wait has begun.
class ReceiveWait {
 public:
  ReceiveWait(const StreamMonitor& monitor, absl::Duration spin, absl::Duration timeout,
              std::optional<Deadline>& deadline)
      : monitor_(monitor), spin_(spin), timeout_(timeout), deadline_(deadline) {}

  // Whether things were otherwise when this wait began. Every waiting thread hears of such trouble.
  bool BeganBefore(StreamHealth now) const { return began_ && *began_ != now; }

  // Waits a while, perhaps until there is news, or things are no longer as `seen`. False if the
  // time was up.
  bool Wait(StreamHealth seen) {
    if (timeout_ <= absl::ZeroDuration()) return false;
    if (!began_) began_ = seen;
    if (polling_ && Poll() && std::exchange(first_, false)) return true;
    if (!deadline_) {
      deadline_ = Deadline::After(timeout_);
      if (polling_) polling_until_ = Deadline::After(spin_);
    } else if (deadline_->passed()) {
      return false;
    }
    polling_ = polling_ && !polling_until_.passed();
    if (!polling_)
      monitor_.reader.Sleep([&] { return monitor_.HasNews() || monitor_.health() != seen; },
                            *deadline_);
    return true;
  }

  Deadline deadline() {
    if (!deadline_) deadline_ = Deadline::After(timeout_);
    return *deadline_;
  }

 private:
  static constexpr int kPollsBetweenClocks = 256;  // Some microseconds.

  bool Poll() const {
    const uint64_t cursor = monitor_.reader.seat().Cursor();
    for (int poll = 0; poll < kPollsBetweenClocks; ++poll) {
      if (monitor_.reader.head() >= cursor) return true;
      CpuRelax();
    }
    return false;
  }

  const StreamMonitor& monitor_;
  const absl::Duration spin_;
  const absl::Duration timeout_;
  std::optional<Deadline>& deadline_;
  bool polling_ = spin_ > absl::ZeroDuration();
  bool first_ = true;  // Only once, or a publisher's false news could keep us past the deadline.
  std::optional<StreamHealth> began_;
  Deadline polling_until_ = Deadline::At(0);
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_
