// One Receive's waiting: first polling, then sleeping.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PATIENCE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PATIENCE_H_

#include <optional>
#include <utility>

#include "client/src/stream/lookout.h"
#include "shm/os/cpu.h"

namespace tensorbroker::internal {

// The clock costs about as much as taking a frame, so it is read only once a wait has begun.
class Patience {
 public:
  Patience(const Lookout& lookout, absl::Duration spin, absl::Duration timeout)
      : lookout_(lookout), spin_(spin), timeout_(timeout) {}

  // Waits a while, perhaps until there is news. False if the time was up.
  bool Wait() {
    if (timeout_ <= absl::ZeroDuration()) return false;
    if (polling_ && Poll() && std::exchange(first_, false)) return true;
    if (!deadline_) {
      deadline_ = Deadline::After(timeout_);
      if (polling_) polling_until_ = Deadline::After(spin_);
    } else if (deadline_->passed()) {
      return false;
    }
    polling_ = polling_ && !polling_until_.passed();
    if (!polling_) lookout_.reader.Sleep([this] { return lookout_.HasNews(); }, *deadline_);
    return true;
  }

  Deadline deadline() {
    if (!deadline_) deadline_ = Deadline::After(timeout_);
    return *deadline_;
  }

 private:
  static constexpr int kPollsBetweenClocks = 256;  // Some microseconds.

  bool Poll() const {
    const uint64_t cursor = lookout_.reader.seat().Cursor();
    for (int poll = 0; poll < kPollsBetweenClocks; ++poll) {
      if (lookout_.reader.head() >= cursor) return true;
      CpuRelax();
    }
    return false;
  }

  const Lookout& lookout_;
  const absl::Duration spin_;
  const absl::Duration timeout_;
  bool polling_ = spin_ > absl::ZeroDuration();
  bool first_ = true;  // Only once, or a publisher's false news could keep us past the deadline.
  std::optional<Deadline> deadline_;
  Deadline polling_until_ = Deadline::At(0);
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PATIENCE_H_
