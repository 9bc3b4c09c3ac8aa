// Whether the next wait of a worker or a caller polls before it sleeps.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_SPIN_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_SPIN_H_

#include <cstdint>

#include "shm/os/clock.h"

namespace tensorbroker::internal {

// Polls find nothing if the other end is slow, or needs this very core. So after a few such in a
// row, waits seldom poll until one succeeds. Not thread-safe.
class Spin {
 public:
  explicit Spin(absl::Duration time) : time_(time) {}

  // A wait begins. Found must follow if its poll succeeds.
  bool Begin(Deadline deadline) {
    if (time_ <= absl::ZeroDuration() || deadline.passed()) return false;
    const uint64_t misses = misses_++;
    return misses < kMissesInARow || misses % kWaitsBetweenTries == 0;
  }
  Deadline End() const { return Deadline::After(time_); }
  void Found() { misses_ = 0; }

 private:
  static constexpr uint64_t kMissesInARow = 4;
  static constexpr uint64_t kWaitsBetweenTries = 64;

  const absl::Duration time_;
  uint64_t misses_ = 0;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_SPIN_H_
