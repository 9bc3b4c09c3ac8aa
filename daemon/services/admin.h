// The Admin service's methods, apart from gRPC. See proto/tensorbroker/v1/admin.proto.

#ifndef TENSORBROKER_DAEMON_SERVICES_ADMIN_H_
#define TENSORBROKER_DAEMON_SERVICES_ADMIN_H_

#include "daemon/core.h"
#include "daemon/services/reports.h"
#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::daemon {

// Every method needs a Turn.
class Admin {
 public:
  Admin(Core& core, const Quota& quota)
      : core_(core), ledger_(core.ledger()), quota_(quota), streams_(core) {}

  absl::StatusOr<v1::ListBuffersResponse> ListBuffers(const v1::PageRequest& request);
  absl::StatusOr<v1::BufferInfo> GetBuffer(const v1::GetBufferRequest& request);
  absl::StatusOr<v1::ListNamesResponse> ListNames(const v1::PageRequest& request);
  absl::StatusOr<v1::ListClientsResponse> ListClients(const v1::PageRequest& request);
  absl::StatusOr<v1::ListStreamsResponse> ListStreams(const v1::PageRequest& request);
  absl::StatusOr<v1::Stats> GetStats(const v1::GetStatsRequest& request);
  absl::StatusOr<v1::AdminUnbindResponse> Unbind(const v1::AdminUnbindRequest& request);
  absl::StatusOr<v1::RevokeTicketsResponse> RevokeTickets(const v1::RevokeTicketsRequest& request);

 private:
  Core& core_;
  Ledger& ledger_;
  const Quota& quota_;
  StreamReporter streams_;
  const int64_t started_ = NowNanos();
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_ADMIN_H_
