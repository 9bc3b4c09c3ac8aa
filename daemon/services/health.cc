#include "daemon/services/health.h"

#include <chrono>
#include <semaphore>
#include <thread>

#include "absl/strings/str_format.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace tensorbroker::daemon {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr int kMaxHealthWatchers = 8;  // Each has one of the server's threads.
constexpr std::chrono::milliseconds kCancelPeriod{250};

HealthCheckResponse HealthOf(const HealthCheckRequest& request) {
  HealthCheckResponse response;
  response.set_status(request.service().empty() ? HealthCheckResponse::SERVING
                                                : HealthCheckResponse::SERVICE_UNKNOWN);
  return response;
}

class HealthService final : public grpc::health::v1::Health::Service {
 public:
  grpc::Status Check(grpc::ServerContext* /*context*/, const HealthCheckRequest* request,
                     HealthCheckResponse* response) override {
    *response = HealthOf(*request);
    if (response->status() == HealthCheckResponse::SERVING) return grpc::Status::OK;
    return {grpc::StatusCode::NOT_FOUND, "leave the service empty, to ask about the whole daemon"};
  }

  grpc::Status Watch(grpc::ServerContext* context, const HealthCheckRequest* request,
                     grpc::ServerWriter<HealthCheckResponse>* writer) override {
    if (!room_.try_acquire()) {
      return {grpc::StatusCode::RESOURCE_EXHAUSTED,
              absl::StrFormat("%d are watching its health, the limit", kMaxHealthWatchers)};
    }
    writer->Write(HealthOf(*request));
    while (!context->IsCancelled()) std::this_thread::sleep_for(kCancelPeriod);
    room_.release();
    return grpc::Status::CANCELLED;
  }

 private:
  std::counting_semaphore<kMaxHealthWatchers> room_{kMaxHealthWatchers};
};

}  // namespace

std::unique_ptr<grpc::Service> NewHealthService() { return std::make_unique<HealthService>(); }

}  // namespace tensorbroker::daemon
