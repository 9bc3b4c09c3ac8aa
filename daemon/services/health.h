// grpc.health.v1.Health. gRPC's own starts threads that poll, and so slows every other call: see
// GrpcServer.

#ifndef TENSORBROKER_DAEMON_SERVICES_HEALTH_H_
#define TENSORBROKER_DAEMON_SERVICES_HEALTH_H_

#include <memory>

#include "grpcpp/impl/service_type.h"

namespace tensorbroker::daemon {

// It knows the server as a whole, whose name is empty, and that is serving for as long as it runs.
std::unique_ptr<grpc::Service> NewHealthService();

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_HEALTH_H_
