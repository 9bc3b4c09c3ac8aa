// grpc.health.v1.Health. gRPC's own starts threads that poll, and so slows every other call: see
// GrpcServer.

#ifndef TENSORBROKER_DAEMON_SERVICES_HEALTH_H_
#define TENSORBROKER_DAEMON_SERVICES_HEALTH_H_

#include <condition_variable>
#include <mutex>

#include "grpc/health/v1/health.grpc.pb.h"

namespace tensorbroker::daemon {

// It knows the server as a whole, whose name is empty, and that is serving for as long as it runs.
class HealthService final : public grpc::health::v1::Health::Service {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  grpc::Status Check(grpc::ServerContext* context, const Request* request,
                     Response* response) override;
  grpc::Status Watch(grpc::ServerContext* context, const Request* request,
                     grpc::ServerWriter<Response>* writer) override;

  // Ends every watch, now and from now on.
  void Stop();

 private:
  std::mutex mutex_;
  std::condition_variable stopping_;
  int watchers_ = 0;
  bool stopped_ = false;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_HEALTH_H_
