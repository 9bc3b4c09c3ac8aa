#include "daemon/services/service_meter.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>

#include "daemon/io/log.h"
#include "daemon/services/reports.h"
#include "shm/os/region.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

using service::CallBoard;
using service::CallSlot;

// The most that a caller is believed: it has so many calls under way, which may all end at once,
// and it makes each further one in this time.
constexpr uint64_t kMostCallsUnderWay = 1 << 24;
constexpr uint64_t kLeastNanosPerCall = 10;

absl::StatusOr<Region> MapChannelBoard(int fd) { return Region::Map(fd, sizeof(CallBoard), {}); }

const CallBoard& CallBoardIn(const Region& region) {
  return *reinterpret_cast<const CallBoard*>(region.data());
}

// A board is sparse, and to read a slot that was never used would give it a page. Callers use their
// slots from the first up, so those are the ones after the first hole.
size_t SlotsWithPages(int fd) {
  constexpr off_t kFirst = offsetof(CallBoard, slots);
  const off_t hole = lseek(fd, kFirst, SEEK_HOLE);
  if (hole < kFirst) return service::kCallSlots;
  return std::min<size_t>((hole - kFirst + sizeof(CallSlot) - 1) / sizeof(CallSlot),
                          service::kCallSlots);
}

void CountRequests(const CallBoard& board, size_t slots, const Members& members,
                   ServiceReading& reading) {
  reading.waiting += std::min(board.counters.queued.load(), kMostCallsUnderWay);
  for (size_t slot = 0; slot < slots; ++slot) {
    const uint64_t state = board.slots[slot].state;
    if ((state & CallSlot::kWaiting) != 0) {
      ++reading.waiting;
    } else if ((state & (CallSlot::kAnswered | CallSlot::kReleased)) == 0 &&
               members.workers.contains(CallSlot::WorkerIn(state))) {
      ++reading.in_progress[CallSlot::WorkerIn(state)];
    }
  }
}

template <typename Operation>
EndedCalls CombineCalls(EndedCalls first, const EndedCalls& second, Operation operation) {
  std::ranges::transform(first.outcomes, second.outcomes, first.outcomes.begin(), operation);
  std::ranges::transform(first.latencies, second.latencies, first.latencies.begin(), operation);
  first.latency_sum_seconds = operation(first.latency_sum_seconds, second.latency_sum_seconds);
  return first;
}

}  // namespace

uint64_t EndedCalls::count() const { return std::reduce(outcomes.begin(), outcomes.end()); }

uint64_t EndedCalls::errors() const {
  return count() - successes() - outcomes[static_cast<size_t>(absl::StatusCode::kCancelled)];
}

EndedCalls& EndedCalls::operator+=(const EndedCalls& more) {
  return *this = CombineCalls(*this, more, std::plus());
}

EndedCalls EndedCalls::operator-(const EndedCalls& earlier) const {
  return CombineCalls(*this, earlier, std::minus());
}

void ServiceMeter::Start() {
  observer_ =
      core_.ObserveBeforeFreeing([this](Transaction& transaction, const v1::ChangeSet& changes) {
        Observe(transaction.ledger(), changes);
      });
  // The calls of callers that left an earlier daemon are lost. With only the others' included, a
  // total would fall part of the way, and Prometheus would take what remained for new calls.
  Transaction transaction(core_);
  for (const auto& [key, hold] : transaction.ledger().tables().holds) {
    if (const uint64_t channel = hold.caller().channel(); channel != 0)
      Advance(accounts_[ServiceOf(hold)].marks[channel], hold);
  }
}

void ServiceMeter::Observe(const Ledger& ledger, const v1::ChangeSet& change_set) {
  for (const v1::Change& change : change_set.changes()) {
    const v1::HoldRecord& hold = change.hold();
    const std::string& name = ServiceOf(hold);
    if (name.empty()) continue;
    if (const uint64_t channel = hold.caller().channel(); channel != 0) {
      Account& account = accounts_[name];
      Mark& mark = account.marks[channel];
      if (change.erase()) {
        account.total += Advance(mark, hold);
        account.marks.erase(channel);
      }
    }
    if (!ledger.records().members().contains(name)) accounts_.erase(name);
  }
}

EndedCalls ServiceMeter::Advance(Mark& mark, const service::CallCounters& counters) {
  Mark now;
  std::ranges::copy(counters.outcomes, now.calls.outcomes.begin());
  std::ranges::copy(counters.latencies, now.calls.latencies.begin());
  now.latency_sum_ns = counters.latency_sum_ns;
  const Mark before = std::exchange(mark, now);

  // A word that has fallen shows as a huge rise. Were that added, one caller could overflow the
  // total, or make it so large that a double would hide the others' calls.
  EndedCalls ended = now.calls - before.calls;
  const uint64_t most = kMostCallsUnderWay + (now.time - before.time) / kLeastNanosPerCall;
  const uint64_t nanos = now.latency_sum_ns - before.latency_sum_ns;
  if (std::ranges::max(ended.outcomes) > most || std::ranges::max(ended.latencies) > most ||
      nanos > INT64_MAX)
    return {};
  ended.latency_sum_seconds = static_cast<double>(nanos) / 1e9;
  return ended;
}

EndedCalls ServiceMeter::Advance(Mark& mark, const v1::HoldRecord& hold) const {
  const absl::StatusOr<Region> region =
      MapChannelBoard(core_.object_manager().Borrow(hold.caller().board()));
  if (region.ok()) return Advance(mark, CallBoardIn(*region).counters);
  Log(Priority::kWarning,
      Annotate(region.status(), "counting calls of service " + Quote(ServiceOf(hold))).ToString());
  return {};
}

absl::StatusOr<ServiceReading> ServiceMeter::Read(const Ledger& ledger, const std::string& name) {
  ServiceReading reading;
  const auto found = accounts_.find(name);
  if (found == accounts_.end()) return reading;
  Account& account = found->second;
  const Members& members = ledger.records().MembersOf(name);
  for (const auto& [channel, key] : members.channels) {
    const v1::HoldRecord::Caller& caller = ledger.tables().holds.at(key).caller();
    const int fd = core_.object_manager().Borrow(caller.board());
    TB_ASSIGN_OR_RETURN(const Region region, MapChannelBoard(fd));
    account.total += Advance(account.marks[channel], CallBoardIn(region).counters);
    CountRequests(CallBoardIn(region), SlotsWithPages(fd), members, reading);
  }
  reading.total = account.total;
  const double seconds = SecondsSince(account.sample_time);
  if (seconds >= kLeastSampleSeconds) {
    account.recent = account.total - std::exchange(account.sample, account.total);
    account.recent_seconds = seconds;
    account.sample_time = NowNanos();
  }
  const bool sampled = account.recent_seconds != 0;
  reading.recent = sampled ? account.recent : account.total;
  reading.recent_seconds = sampled ? account.recent_seconds : seconds;
  return reading;
}

}  // namespace tensorbroker::daemon
