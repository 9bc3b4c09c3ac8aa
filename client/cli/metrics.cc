// metrics: the Admin service's answers, for Prometheus.

#include <arpa/inet.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cli/admin_client.h"
#include "client/cli/commands.h"
#include "client/cli/metric.h"
#include "client/cli/output.h"
#include "client/cli/service_metrics.h"
#include "client/cli/stop_signal.h"
#include "client/cli/stream_metrics.h"
#include "prometheus/exposer.h"
#include "prometheus/text_serializer.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

constexpr int kMaxUserSeries = 256;

void AddMemory(prometheus::Registry& registry, const v1::Stats& stats) {
  AddGauge(registry, "memory_bytes", "All that is charged.", stats.charged_bytes());
  AddGauge(registry, "memory_resident_bytes", "Of that, what has pages.", stats.resident_bytes());
  AddGauge(registry, "memory_budget_bytes", "The most that may be charged.", stats.budget_bytes());
  AddGauge(registry, "memory_lingering_bytes", "Released, but still mapped.",
           stats.lingering_bytes());
  for (const v1::Usage& kind : stats.by_memory()) {
    const prometheus::Labels labels = {{"kind", kind.of()}};
    AddGauge(registry, "kind_memory_bytes", "Charged, of one kind of memory.", kind.bytes(),
             labels);
    AddGauge(registry, "kind_memory_budget_bytes", "The most of one kind.", kind.budget_bytes(),
             labels);
  }
  std::vector<v1::Usage> users(stats.by_user().begin(), stats.by_user().end());
  std::ranges::sort(users, std::greater(), &v1::Usage::bytes);
  users.resize(std::min(stats.by_user_size(), kMaxUserSeries));
  for (const v1::Usage& user : users) {
    const prometheus::Labels labels = {{"uid", user.of()}};
    AddGauge(registry, "user_memory_bytes", "Charged to one user.", user.bytes(), labels);
    AddGauge(registry, "user_memory_budget_bytes", "The most for one user.", user.budget_bytes(),
             labels);
  }
}

void AddDaemon(prometheus::Registry& registry, const v1::Stats& stats) {
  AddGauge(registry, "daemon_info", "The daemon's release.", 1, {{"release", stats.release()}});
  AddGauge(registry, "daemon_uptime_seconds", "Of this daemon process.", stats.uptime_seconds());
  AddCounter(registry, "daemon_restarts_total", "Restarts that kept the state.", stats.restarts());
  AddGauge(registry, "buffers", "Buffers that have a holder.", stats.buffers());
  AddGauge(registry, "clients", "Connected processes.", stats.clients());
  AddGauge(registry, "holds", "Clients' holds on buffers, streams and services.", stats.holds());
  AddGauge(registry, "names", "Bound names.", stats.names());
  AddGauge(registry, "services", "Names that have a worker or a caller.", stats.services());
  AddGauge(registry, "streams", "Streams.", stats.streams());
  AddGauge(registry, "tickets", "Unredeemed tickets.", stats.tickets());
  for (const v1::CallCount& call : stats.calls()) {
    AddCounter(registry, "calls_total", "Calls to the daemon, by their answer.", call.count(),
               {{"method", call.method()}, {"code", call.code()}});
  }
  // These are there from 0, so that the first refusal is an increase.
  for (const char* code : {"PERMISSION_DENIED", "RESOURCE_EXHAUSTED"}) {
    uint64_t count = 0;
    for (const v1::CallCount& call : stats.calls()) count += call.code() == code ? call.count() : 0;
    AddCounter(registry, "refusals_total", "Calls refused for a permission or a limit.", count,
               {{"code", code}});
  }
}

// Asks the daemon at each scrape.
class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(const Context& context) : admin_(context.runtime_dir, context.timeout) {}

  absl::StatusOr<std::vector<prometheus::MetricFamily>> Ask() const {
    const std::lock_guard lock(mutex_);
    TB_ASSIGN_OR_RETURN(const v1::Stats stats, admin_.GetStats());
    TB_ASSIGN_OR_RETURN(const v1::ListStreamsResponse streams, admin_.ListStreams());
    TB_ASSIGN_OR_RETURN(const v1::ListServicesResponse services, admin_.ListServices());
    prometheus::Registry registry;
    AddUp(registry, true);
    AddDaemon(registry, stats);
    AddMemory(registry, stats);
    int omitted = streams_.AddTo(registry, streams);
    omitted += AddServiceMetrics(registry, services);
    AddGauge(registry, "metrics_omitted",
             "Streams, subscribers and services past the limits on series.", omitted);
    return registry.Collect();
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    absl::StatusOr<std::vector<prometheus::MetricFamily>> families = Ask();
    if (answered_.exchange(families.ok()) && !families.ok()) Notice(families.status().ToString());
    if (families.ok()) return *std::move(families);
    prometheus::Registry registry;
    AddUp(registry, false);
    return registry.Collect();
  }

 private:
  static void AddUp(prometheus::Registry& registry, bool up) {
    AddGauge(registry, "up", "1 if the daemon answered.", up);
  }

  const AdminClient admin_;
  mutable std::mutex mutex_;
  mutable StreamMetrics streams_;
  mutable std::atomic<bool> answered_ = true;
};

// As civetweb takes it. A port alone means loopback, where civetweb would listen everywhere.
absl::StatusOr<std::string> ListenAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  const std::string port = text.substr(colon + 1);  // All of it, if there is no colon.
  std::string host = colon == std::string::npos ? "localhost" : text.substr(0, colon);
  if (host == "localhost") host = "127.0.0.1";
  if (host.empty()) host = "0.0.0.0";  // As Prometheus writes it.
  const bool bracketed = host.front() == '[' && host.back() == ']';
  const std::string bare = bracketed ? host.substr(1, host.size() - 2) : host;
  in6_addr parsed{};
  uint32_t number = 0;
  if (inet_pton(bracketed ? AF_INET6 : AF_INET, bare.c_str(), &parsed) == 1 &&
      absl::SimpleAtoi(port, &number) && number <= UINT16_MAX) {
    return absl::StrCat(host, ":", number);
  }
  return absl::InvalidArgumentError(
      "--listen " + Quote(text) + " is not a port, or an IP address and a port, as 127.0.0.1:9464");
}

absl::Status Serve(const std::string& address, const std::shared_ptr<Collector>& collector) try {
  CatchStopSignals();
  prometheus::Exposer exposer(address);
  exposer.RegisterCollectable(collector);
  PrintLine(absl::StrCat("serving http://", address.substr(0, address.rfind(':')), ":",
                         exposer.GetListeningPorts().at(0), "/metrics"));
  while (SleepUnlessStopped(absl::Hours(1))) {
  }
  return absl::OkStatus();
} catch (const std::runtime_error&) {  // civetweb does not say which.
  return absl::UnavailableError(
      "cannot listen on " + address +
      ": the port is in use or privileged, or the address is not this machine's");
}

}  // namespace

absl::Status Metrics(const Context& context, const MetricsFlags& flags) {
  const auto collector = std::make_shared<Collector>(context);
  if (flags.listen) {
    TB_ASSIGN_OR_RETURN(const std::string address, ListenAddress(*flags.listen));
    return Serve(address, collector);
  }
  TB_ASSIGN_OR_RETURN(const auto families, collector->Ask());
  prometheus::TextSerializer().Serialize(std::cout, families);
  return absl::OkStatus();
}

}  // namespace tensorbroker::cli
