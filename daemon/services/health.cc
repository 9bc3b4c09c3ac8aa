#include "daemon/services/health.h"

#include <chrono>

#include "absl/strings/str_format.h"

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

}  // namespace

grpc::Status HealthService::Check(grpc::ServerContext* /*context*/, const Request* request,
                                  Response* response) {
  *response = HealthOf(*request);
  if (response->status() == HealthCheckResponse::SERVING) return grpc::Status::OK;
  return {grpc::StatusCode::NOT_FOUND, "leave the service empty, to ask about the whole daemon"};
}

grpc::Status HealthService::Watch(grpc::ServerContext* context, const Request* request,
                                  grpc::ServerWriter<Response>* writer) {
  std::unique_lock lock(mutex_);
  if (watchers_ == kMaxHealthWatchers) {
    return {grpc::StatusCode::RESOURCE_EXHAUSTED,
            absl::StrFormat("%d are watching its health, the limit", kMaxHealthWatchers)};
  }
  ++watchers_;
  lock.unlock();
  writer->Write(HealthOf(*request));
  for (bool stopped = false; !stopped && !context->IsCancelled();) {
    lock.lock();
    stopped = stopping_.wait_for(lock, kCancelPeriod, [this] { return stopped_; });
    lock.unlock();
  }
  lock.lock();
  --watchers_;
  return grpc::Status::CANCELLED;
}

void HealthService::Stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  stopping_.notify_all();
}

}  // namespace tensorbroker::daemon
