// The Admin service's methods, apart from gRPC. See proto/tensorbroker/v1/admin.proto.

#ifndef TENSORBROKER_DAEMON_SERVICES_ADMIN_H_
#define TENSORBROKER_DAEMON_SERVICES_ADMIN_H_

#include "daemon/core.h"
#include "daemon/services/reports.h"
#include "daemon/services/service_meter.h"
#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::daemon {

class Admin {
 public:
  Admin(ObjectManager& object_manager, const Quota& quota, ServiceMeter& service_meter)
      : object_manager_(object_manager),
        quota_(quota),
        service_meter_(service_meter),
        streams_(object_manager) {}

  absl::StatusOr<v1::ListBuffersResponse> ListBuffers(Transaction& transaction,
                                                      const v1::PageRequest& request);
  absl::StatusOr<v1::BufferInfo> GetBuffer(Transaction& transaction,
                                           const v1::GetBufferRequest& request);
  absl::StatusOr<v1::ListNamesResponse> ListNames(Transaction& transaction,
                                                  const v1::PageRequest& request);
  absl::StatusOr<v1::ListClientsResponse> ListClients(Transaction& transaction,
                                                      const v1::PageRequest& request);
  absl::StatusOr<v1::ListStreamsResponse> ListStreams(Transaction& transaction,
                                                      const v1::PageRequest& request);
  absl::StatusOr<v1::ListServicesResponse> ListServices(Transaction& transaction,
                                                        const v1::PageRequest& request);
  absl::StatusOr<v1::Stats> GetStats(Transaction& transaction, const v1::GetStatsRequest& request);
  absl::StatusOr<v1::AdminUnbindResponse> Unbind(Transaction& transaction,
                                                 const v1::AdminUnbindRequest& request);
  absl::StatusOr<v1::RevokeTicketsResponse> RevokeTickets(Transaction& transaction,
                                                          const v1::RevokeTicketsRequest& request);

 private:
  ObjectManager& object_manager_;
  const Quota& quota_;
  ServiceMeter& service_meter_;
  StreamReporter streams_;
  const int64_t started_ = NowNanos();
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_ADMIN_H_
