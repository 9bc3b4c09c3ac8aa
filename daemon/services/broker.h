// The Broker service's methods, apart from gRPC. See proto/tensorbroker/v1/broker.proto.

#ifndef TENSORBROKER_DAEMON_SERVICES_BROKER_H_
#define TENSORBROKER_DAEMON_SERVICES_BROKER_H_

#include <functional>
#include <string>
#include <vector>

#include "daemon/core.h"
#include "daemon/services/errands.h"
#include "daemon/services/link_server.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::daemon {

// Called once, in a turn. The request lives until then.
template <typename Response>
using Reply = std::function<void(absl::StatusOr<Response>)>;

// Every method needs a Turn, and a connected client.
class Broker {
 public:
  Broker(Core& core, Errands& errands, LinkServer& links)
      : core_(core), ledger_(core.ledger()), errands_(errands), links_(links) {}

  void Allocate(ClientId client, const v1::AllocateRequest& request, const Reply<v1::Grant>& reply);
  void Redeem(ClientId client, const v1::RedeemRequest& request, const Reply<v1::Grant>& reply);
  void Open(ClientId client, const v1::OpenRequest& request, const Reply<v1::Grant>& reply);
  void CreateStream(ClientId client, const v1::CreateStreamRequest& request,
                    const Reply<v1::Attachment>& reply);
  void Subscribe(ClientId client, const v1::SubscribeRequest& request,
                 const Reply<v1::Attachment>& reply);
  void ReplacePool(ClientId client, const v1::ReplacePoolRequest& request,
                   const Reply<v1::Pool>& reply);

  // These are done in one turn.
  absl::StatusOr<v1::ReleaseResponse> Release(ClientId client, const v1::ReleaseRequest& request);
  absl::StatusOr<v1::ShareResponse> Share(ClientId client, const v1::ShareRequest& request);
  absl::StatusOr<v1::BindResponse> Bind(ClientId client, const v1::BindRequest& request);
  absl::StatusOr<v1::UnbindResponse> Unbind(ClientId client, const v1::UnbindRequest& request);
  absl::StatusOr<v1::ListResponse> List(ClientId client, const v1::ListRequest& request);
  absl::StatusOr<v1::SeatList> GetSeats(ClientId client, const v1::GetSeatsRequest& request);
  absl::StatusOr<v1::Pool> GetPool(ClientId client, const v1::GetPoolRequest& request);

 private:
  // Runs an errand that takes `hold`, unless an earlier sending of the call has, and answers with
  // `describe`.
  template <typename Response>
  void TakeHold(HoldKey hold, Errand errand,
                absl::StatusOr<Response> (*describe)(const Ledger&, HoldKey),
                Reply<Response> reply);

  // The same for a hold on buffers, whose descriptors the request may want delivered.
  template <typename Request>
  void TakeBuffers(ClientId client, const Request& request, Errand errand,
                   const Reply<v1::Grant>& reply);

  Order OrderOne(ClientId client, v1::ObjectRecord::Role role, uint64_t size);
  Order OrderBuffer(ClientId client, const BufferSpec& buffer);
  // Adds `copies` of the layout's buffers to `orders`, from the request's memory or offer.
  template <typename Request>
  Step OrderBuffers(ClientId client, const Layout& layout, const Request& request, uint32_t copies,
                    std::vector<Order> orders = {});
  // Attempts a ReplacePool that names its slots.
  Step RenewSlots(HoldKey hold, const v1::StreamRecord& stream,
                  const v1::ReplacePoolRequest& request, NewObjects fresh);

  Core& core_;
  Ledger& ledger_;
  Errands& errands_;
  LinkServer& links_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_BROKER_H_
