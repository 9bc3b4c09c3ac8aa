// The daemon's parts, and the order in which they start and stop.

#ifndef TENSORBROKER_DAEMON_DAEMON_H_
#define TENSORBROKER_DAEMON_DAEMON_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "daemon/config/config.h"
#include "daemon/io/exit_timer.h"
#include "daemon/services/admin_server.h"
#include "daemon/services/broker_server.h"
#include "daemon/services/link_server.h"
#include "daemon/services/retired_clients.h"
#include "daemon/services/service_meter.h"
#include "daemon/services/stream_keeper.h"
#include "daemon/sockets.h"

namespace tensorbroker::daemon {

class Daemon {
 public:
  // `loop` and `settings` must outlive it. Only its own user can reach one that is private.
  Daemon(EventLoop& loop, const std::string& runtime_dir, const Settings& settings,
         bool is_private);

  // It also follows a Start that failed at any step. Every other thread has ended before the first
  // member goes, and the loop no longer runs.
  ~Daemon();

  // From then on it serves, while the loop runs.
  absl::Status Start();

  std::string Summary();  // For the log.

  // For the fuzzers, which call the parts directly.
  Core& core() { return core_; }
  Broker& broker() { return broker_; }
  const Quota& quota() const { return quota_; }
  ServiceMeter& service_meter() { return service_meter_; }
  Workers& workers() { return workers_; }

 private:
  void LimitWaiting();
  absl::Status StartWatchdog();

  // Each part depends only on those before it.
  EventLoop& loop_;
  const Settings& settings_;
  const bool private_;
  bool started_ = false;
  std::optional<ExitTimer> exit_timer_;
  FdStore store_;
  Sockets sockets_;
  Quota quota_{settings_.limits};
  Allocators allocators_{settings_.placement, settings_.huge_pages, store_.enabled()};
  Workers workers_;
  ObjectManager object_manager_{allocators_, quota_, store_, workers_};
  Core core_{settings_.access, quota_, object_manager_, store_};
  ServiceMeter service_meter_{core_};
  StreamKeeper keeper_{core_};
  PendingCalls pending_calls_{core_, workers_};
  LinkServer link_server_{{core_, loop_, store_, workers_}, quota_};
  RetiredClients retired_clients_{{core_, loop_, store_, workers_}};
  Broker broker_{object_manager_, pending_calls_, link_server_};
  Timer watchdog_;
  std::unique_ptr<AdminServer> admin_server_ =
      std::make_unique<AdminServer>(core_, quota_, service_meter_);
  std::unique_ptr<BrokerServer> broker_server_ =
      std::make_unique<BrokerServer>(core_, broker_, settings_.limits);
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_DAEMON_H_
