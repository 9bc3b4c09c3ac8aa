// Carries the Broker service over gRPC.

#ifndef TENSORBROKER_DAEMON_SERVICES_BROKER_SERVER_H_
#define TENSORBROKER_DAEMON_SERVICES_BROKER_SERVER_H_

#include <functional>
#include <memory>

#include "daemon/services/broker.h"

namespace tensorbroker::daemon {

// It uses gRPC's completion queue, on one thread. The synchronous API would let a client that reads
// no answers hold every thread, and the callback API of gRPC 1.51 naps for 100 ms when it is idle.
class BrokerServer {
 public:
  BrokerServer(Core& core, Broker& broker, const Limits& limits);
  // Every pending call must have finished.
  ~BrokerServer();

  absl::Status Start(EventLoop& loop, UniqueFd listener);

  // Runs `task` on the thread that serves calls.
  void Post(std::function<void()> task);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_BROKER_SERVER_H_
