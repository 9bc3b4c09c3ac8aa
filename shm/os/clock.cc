#include "shm/os/clock.h"

#include <algorithm>

namespace tensorbroker {

int64_t NowNanos() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Deadline Deadline::After(absl::Duration timeout) { return At(NowNanos()).Plus(timeout); }

Deadline Deadline::Plus(absl::Duration timeout) const {
  return At(nanos_ + std::clamp<int64_t>(absl::ToInt64Nanoseconds(timeout), 0, kNever - nanos_));
}

absl::Duration Deadline::remaining() const {
  return absl::Nanoseconds(std::max<int64_t>(nanos_ - NowNanos(), 0));
}

}  // namespace tensorbroker
