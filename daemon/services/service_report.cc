// A service's workers and callers, with what the ServiceMeter has read of its calls.

#include <algorithm>
#include <numeric>

#include "daemon/services/reports.h"
#include "daemon/services/service_meter.h"

namespace tensorbroker::daemon {
namespace {

// The upper bound of the bucket that has this quantile of the latencies, or 0 if there are none.
double LatencyQuantile(const EndedCalls& calls, double quantile) {
  const uint64_t count = std::reduce(calls.latencies.begin(), calls.latencies.end());
  uint64_t below = 0;
  for (size_t bucket = 0; bucket < calls.latencies.size() && count != 0; ++bucket) {
    below += calls.latencies[bucket];
    if (static_cast<double>(below) >= quantile * static_cast<double>(count))
      return service::CallCounters::BucketSeconds(bucket);
  }
  return 0;
}

void DescribeTotal(const EndedCalls& total, v1::ServiceInfo& info) {
  info.set_calls(total.count());
  info.set_errors(total.errors());
  for (size_t code = 0; code < total.outcomes.size(); ++code) {
    if (total.outcomes[code] == 0) continue;
    (*info.mutable_outcomes())[absl::StatusCodeToString(static_cast<absl::StatusCode>(code))] =
        total.outcomes[code];
  }
  info.mutable_latency_buckets()->Add(total.latencies.begin(), total.latencies.end());
  info.set_latency_sum_seconds(total.latency_sum_seconds);
}

void DescribeRecent(const EndedCalls& recent, double seconds, v1::ServiceInfo& info) {
  if (seconds <= 0) return;
  info.set_calls_per_second(static_cast<double>(recent.count()) / seconds);
  info.set_errors_per_second(static_cast<double>(recent.errors()) / seconds);
  if (recent.successes() == 0) return;
  info.set_latency_mean_seconds(recent.latency_sum_seconds /
                                static_cast<double>(recent.successes()));
  info.set_latency_p99_seconds(LatencyQuantile(recent, 0.99));
}

}  // namespace

v1::ServiceInfo ReportService(const Ledger& ledger, const std::string& name,
                              const ServiceReading& reading) {
  const Tables& tables = ledger.tables();
  const Members& members = ledger.records().MembersOf(name);
  v1::ServiceInfo info;
  info.set_name(name);
  // Each caller watches the name. Its channel may come later, and lasts until its last reply goes.
  info.set_callers(members.watchers.size());
  if (const v1::ServiceRecord* const service = Find(tables.services, name)) {
    info.set_id(service->id());
    info.set_owner(service->owner());
    *info.mutable_permissions() = service->permissions();
    info.set_age_seconds(SecondsSince(service->since()));
    const Rights rights = ledger.RightsOf(*service);
    info.set_denied_callers(std::ranges::count_if(members.watchers, [&](HoldKey caller) {
      return !rights.Of(ledger.ProcessOf(caller.client));
    }));
  }
  for (const auto& [id, key] : members.workers) {
    const v1::HoldRecord& hold = tables.holds.at(key);
    v1::WorkerInfo& worker = *info.add_workers();
    worker.set_id(id);
    *worker.mutable_process() = ledger.ProcessOf(key.client);
    worker.mutable_process()->clear_groups();  // ListClients has them, once.
    worker.set_serving(!hold.worker().closing());
    if (const uint32_t* const count = Find(reading.in_progress, id)) worker.set_in_progress(*count);
    worker.set_age_seconds(SecondsSince(hold.since()));
    worker.set_release(tables.clients.at(key.client).release());
    info.set_serving_workers(info.serving_workers() + (worker.serving() ? 1 : 0));
    info.set_in_progress(info.in_progress() + worker.in_progress());
  }
  info.set_waiting(reading.waiting);
  DescribeTotal(reading.total, info);
  DescribeRecent(reading.recent, reading.recent_seconds, info);
  return info;
}

}  // namespace tensorbroker::daemon
