#include "client/cli/service_metrics.h"

#include <algorithm>
#include <map>
#include <vector>

#include "client/cli/metric.h"
#include "prometheus/histogram.h"
#include "shm/service/boards.h"

namespace tensorbroker::cli {
namespace {

constexpr int kMaxServicesWithSeries = 256;  // Each has about 40.

void AddLatency(prometheus::Registry& registry, const v1::ServiceInfo& info) {
  if (info.latency_buckets().empty()) return;
  const std::vector<double> counts(info.latency_buckets().begin(), info.latency_buckets().end());
  prometheus::Histogram::BucketBoundaries bounds;  // The last bucket has none.
  while (bounds.size() + 1 < counts.size())
    bounds.push_back(service::CallCounters::BucketSeconds(bounds.size()));
  prometheus::BuildHistogram()
      .Name("tensorbroker_service_latency_seconds")
      .Help("From sending to the reply, of calls that succeeded.")
      .Register(registry)
      .Add(PrintableLabels({{"service", info.name()}}), bounds)
      .ObserveMultiple(counts, info.latency_sum_seconds());
}

void AddService(prometheus::Registry& registry, const v1::ServiceInfo& info) {
  const auto gauge = [&](const char* name, const char* help, auto value) {
    AddGauge(registry, name, help, value, {{"service", info.name()}});
  };
  gauge("service_workers", "Workers that take requests.", info.serving_workers());
  gauge("service_closing_workers", "Workers that only finish what they have.",
        info.workers_size() - info.serving_workers());
  gauge("service_callers", "Callers, those that wait for a worker included.", info.callers());
  gauge("service_denied_callers", "Of those, the ones that may not call it.",
        info.denied_callers());
  gauge("service_waiting_requests", "Sent, and not yet taken by a worker.", info.waiting());
  gauge("service_requests_in_progress", "Taken, and not yet answered.", info.in_progress());

  // "OK" and the errors are there from 0, so that the first of each is an increase.
  std::map<std::string, uint64_t> outcomes(info.outcomes().begin(), info.outcomes().end());
  outcomes.try_emplace("OK", 0);
  for (const auto& [code, count] : outcomes) {
    AddCounter(registry, "service_calls_total", "Calls that have ended, by how.", count,
               {{"service", info.name()}, {"code", code}});
  }
  AddCounter(registry, "service_errors_total", "Calls that failed, and were not cancelled.",
             info.errors(), {{"service", info.name()}});
  AddLatency(registry, info);
}

}  // namespace

int AddServiceMetrics(prometheus::Registry& registry, const v1::ListServicesResponse& list) {
  const int shown = std::min(list.services_size(), kMaxServicesWithSeries);
  for (int index = 0; index < shown; ++index) AddService(registry, list.services(index));
  return list.services_size() - shown;
}

}  // namespace tensorbroker::cli
