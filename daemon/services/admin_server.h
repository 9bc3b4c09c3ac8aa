// Carries the Admin service over gRPC. Its callers are trusted, so each call may have a thread.

#ifndef TENSORBROKER_DAEMON_SERVICES_ADMIN_SERVER_H_
#define TENSORBROKER_DAEMON_SERVICES_ADMIN_SERVER_H_

#include <memory>

#include "daemon/core.h"
#include "daemon/services/service_meter.h"

namespace tensorbroker::daemon {

class AdminServer {
 public:
  AdminServer(Core& core, const Quota& quota, ServiceMeter& service_meter);
  ~AdminServer();

  absl::Status Start(EventLoop& loop, UniqueFd listener);

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_ADMIN_SERVER_H_
