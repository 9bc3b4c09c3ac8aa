// The memory that is really free. A budget is only a ceiling: when the machine or a cgroup runs
// out, the kernel does not fail an allocation, but kills a process. So the daemon asks here first.

#ifndef TENSORBROKER_DAEMON_MEMORY_HEADROOM_H_
#define TENSORBROKER_DAEMON_MEMORY_HEADROOM_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <utility>

#include "absl/status/statusor.h"
#include "daemon/io/registration.h"
#include "daemon/machine.h"
#include "shm/os/clock.h"

namespace tensorbroker::daemon {

// Thread-safe.
class Headroom {
 public:
  // Buffers must leave `keep_free_bytes` of the machine's memory.
  explicit Headroom(uint64_t keep_free_bytes,
                    std::function<FreeMemory()> measure = MeasureFreeMemory)
      : keep_free_bytes_(keep_free_bytes), measure_(std::move(measure)) {}

  // Room for buffers. Keep the claim until they are committed, and so show in a measurement.
  absl::StatusOr<Registration> Claim(uint64_t bytes);

  // Counts sparse buffers as taken while the result lives, since no measurement shows them. Make it
  // before their claim ends.
  Registration Promise(uint64_t bytes);

  // Room for the daemon's own use. It may take some of what buffers must leave, so that programs
  // can still connect and open what exists when nothing new can be allocated.
  absl::Status ClaimForDaemon(uint64_t bytes);

 private:
  // These need the lock.
  absl::Status Take(uint64_t bytes, FreeMemory reserve, absl::Duration trust);
  void Measure();

  const uint64_t keep_free_bytes_;
  const std::function<FreeMemory()> measure_;
  std::mutex mutex_;
  FreeMemory free_ = measure_();  // Once every claim is committed.
  int64_t measured_at_ = NowNanos();
  uint64_t taken_ = 0;  // Since then.
  uint64_t uncommitted_ = 0;
  std::atomic<uint64_t> promised_ = 0;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_HEADROOM_H_
