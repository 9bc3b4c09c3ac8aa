// Time for deadlines and ages. It is CLOCK_MONOTONIC throughout, so setting the date changes
// nothing. That rules out absl::Time and absl::Mutex's timed waits, which follow the wall clock.

#ifndef TENSORBROKER_SHM_OS_CLOCK_H_
#define TENSORBROKER_SHM_OS_CLOCK_H_

#include <chrono>
#include <compare>
#include <cstdint>
#include <ctime>

#include "absl/time/time.h"

namespace tensorbroker {

int64_t NowNanos();

class Deadline {
 public:
  static Deadline After(absl::Duration timeout);
  Deadline Plus(absl::Duration timeout) const;
  static constexpr Deadline At(int64_t nanos) { return Deadline(nanos); }
  static constexpr Deadline Never() { return Deadline(kNever); }

  int64_t nanos() const { return nanos_; }
  bool passed() const { return NowNanos() >= nanos_; }
  absl::Duration remaining() const;  // Never negative.

  timespec as_timespec() const { return absl::ToTimespec(absl::Nanoseconds(nanos_)); }
  std::chrono::steady_clock::time_point as_time_point() const {
    return std::chrono::steady_clock::time_point(std::chrono::nanoseconds(nanos_));
  }

  friend auto operator<=>(Deadline, Deadline) = default;

 private:
  // 68 years of uptime: the most that fits a 32-bit time_t.
  static constexpr int64_t kNever = int64_t{INT32_MAX} * 1'000'000'000;

  explicit constexpr Deadline(int64_t nanos) : nanos_(nanos) {}

  int64_t nanos_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_CLOCK_H_
