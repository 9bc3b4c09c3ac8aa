#include "daemon/services/admin_server.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "daemon/services/admin.h"
#include "daemon/services/grpc_server.h"
#include "daemon/services/watchers.h"
#include "tensorbroker/v1/admin.grpc.pb.h"

namespace tensorbroker::daemon {

class AdminServer::Service final : public v1::Admin::Service {
 public:
  Service(Core& core, const Quota& quota, ServiceMeter& service_meter)
      : core_(core),
        admin_(core.object_manager(), quota, service_meter),
        watchers_(core),
        server_(quota.limits()) {}

  ~Service() override {
    watchers_.Stop();
    server_.Stop();
  }

  absl::Status Start(EventLoop& loop, UniqueFd listener) {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    return server_.Start(builder, loop, std::move(listener));
  }

#define TB_FORWARD(method, Request, Response)                                       \
  grpc::Status method(grpc::ServerContext* /*context*/, const v1::Request* request, \
                      v1::Response* response) override {                            \
    return Forward(&Admin::method, *request, *response);                            \
  }
  TB_FORWARD(ListBuffers, PageRequest, ListBuffersResponse)
  TB_FORWARD(GetBuffer, GetBufferRequest, BufferInfo)
  TB_FORWARD(ListNames, PageRequest, ListNamesResponse)
  TB_FORWARD(ListClients, PageRequest, ListClientsResponse)
  TB_FORWARD(ListStreams, PageRequest, ListStreamsResponse)
  TB_FORWARD(ListServices, PageRequest, ListServicesResponse)
  TB_FORWARD(GetStats, GetStatsRequest, Stats)
  TB_FORWARD(Unbind, AdminUnbindRequest, AdminUnbindResponse)
  TB_FORWARD(RevokeTickets, RevokeTicketsRequest, RevokeTicketsResponse)
#undef TB_FORWARD

  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* /*request*/,
                     grpc::ServerWriter<v1::Event>* writer) override {
    return ToGrpc(watchers_.Watch([=](const std::vector<v1::Event>& events) {
      return !context->IsCancelled() &&
             absl::c_all_of(events, [=](const v1::Event& event) { return writer->Write(event); });
    }));
  }

 private:
  template <typename Request, typename Response>
  grpc::Status Forward(absl::StatusOr<Response> (Admin::*method)(Transaction&, const Request&),
                       const Request& request, Response& response) {
    Transaction transaction(core_);
    absl::StatusOr<Response> result = (admin_.*method)(transaction, request);
    if (!result.ok()) return ToGrpc(result.status());
    response = *std::move(result);
    return grpc::Status::OK;
  }

  Core& core_;
  Admin admin_;
  Watchers watchers_;
  GrpcServer server_;
};

AdminServer::AdminServer(Core& core, const Quota& quota, ServiceMeter& service_meter)
    : service_(std::make_unique<Service>(core, quota, service_meter)) {}

AdminServer::~AdminServer() = default;

absl::Status AdminServer::Start(EventLoop& loop, UniqueFd listener) {
  return service_->Start(loop, std::move(listener));
}

}  // namespace tensorbroker::daemon
