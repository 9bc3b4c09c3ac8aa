// Counts services' calls, from the words that each caller writes on its channel's board. It maps a
// board only for the moment, and trusts nothing in it.

#ifndef TENSORBROKER_DAEMON_SERVICES_SERVICE_METER_H_
#define TENSORBROKER_DAEMON_SERVICES_SERVICE_METER_H_

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "daemon/core.h"
#include "shm/service/boards.h"

namespace tensorbroker::daemon {

// Calls that have ended, as in service::CallCounters.
struct EndedCalls {
  uint64_t count() const;
  uint64_t successes() const { return outcomes[static_cast<size_t>(absl::StatusCode::kOk)]; }
  // A call that was cancelled is neither a success nor an error.
  uint64_t errors() const;

  EndedCalls& operator+=(const EndedCalls& more);
  EndedCalls operator-(const EndedCalls& earlier) const;

  std::array<uint64_t, service::kStatusCodes> outcomes = {};
  std::array<uint64_t, service::CallCounters::kBuckets> latencies = {};
  double latency_sum_seconds = 0;  // In nanoseconds, a busy service's would overflow.
};

// One service's calls, at one moment.
struct ServiceReading {
  uint64_t waiting = 0;
  std::map<uint64_t, uint32_t> in_progress;  // By the id of a worker that is alive.
  EndedCalls total;
  // The part of that between two readings, the later of which is this one or a moment ago.
  EndedCalls recent;
  double recent_seconds = 0;
};

// A service's total begins with this daemon process, never falls, and lasts while its name has a
// worker or a caller. Boards are read only for a listing and when a channel goes, so an idle daemon
// need not wake up. The lock that a Transaction holds guards it.
class ServiceMeter {
 public:
  explicit ServiceMeter(Core& core) : core_(core) {}

  // Start it before anything that may open or drop a channel.
  void Start();

  absl::StatusOr<ServiceReading> Read(const Ledger& ledger, const std::string& name);

 private:
  // What a channel's counters said when they were last read.
  struct Mark {
    int64_t time = NowNanos();
    EndedCalls calls = {};  // But for the sum, which is kept exactly.
    uint64_t latency_sum_ns = 0;
  };
  struct Account {
    std::map<uint64_t, Mark> marks;  // By channel.
    EndedCalls total;
    int64_t sample_time = NowNanos();
    EndedCalls sample;  // The total at that time.
    EndedCalls recent;
    double recent_seconds = 0;  // 0 until the first sample has been replaced.
  };

  // Moves `mark` up to the present, and gives the calls that have ended since.
  static EndedCalls Advance(Mark& mark, const service::CallCounters& counters);
  // The same for the channel of `hold`. If its board cannot be mapped, it logs that.
  EndedCalls Advance(Mark& mark, const v1::HoldRecord& hold) const;
  void Observe(const Ledger& ledger, const v1::ChangeSet& change_set);

  Core& core_;
  std::map<std::string, Account> accounts_;  // By name, from its first channel on.
  Registration observer_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_SERVICE_METER_H_
