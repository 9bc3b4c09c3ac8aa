// The Broker service's methods, apart from gRPC. See proto/tensorbroker/v1/broker.proto.

#ifndef TENSORBROKER_DAEMON_SERVICES_BROKER_H_
#define TENSORBROKER_DAEMON_SERVICES_BROKER_H_

#include <functional>
#include <string>
#include <vector>

#include "daemon/core.h"
#include "daemon/services/link_server.h"
#include "daemon/services/pending_calls.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::daemon {

// Called once, in a transaction. The request lives until then.
template <typename Response>
using Reply = std::function<void(Transaction&, absl::StatusOr<Response>)>;

// Every method needs a connected client.
class Broker {
 public:
  Broker(const Allocators& allocators, PendingCalls& pending_calls, LinkServer& links)
      : allocators_(allocators), pending_calls_(pending_calls), links_(links) {}

  void Allocate(Transaction& transaction, ClientId client, const v1::AllocateRequest& request,
                const Reply<v1::Grant>& reply);
  void Redeem(Transaction& transaction, ClientId client, const v1::RedeemRequest& request,
              const Reply<v1::Grant>& reply);
  void Open(Transaction& transaction, ClientId client, const v1::OpenRequest& request,
            const Reply<v1::Grant>& reply);
  void CreateStream(Transaction& transaction, ClientId client,
                    const v1::CreateStreamRequest& request, const Reply<v1::Attachment>& reply);
  void Subscribe(Transaction& transaction, ClientId client, const v1::SubscribeRequest& request,
                 const Reply<v1::Attachment>& reply);
  void ReplacePool(Transaction& transaction, ClientId client, const v1::ReplacePoolRequest& request,
                   const Reply<v1::Pool>& reply);

  // These are done in one transaction.
  absl::StatusOr<v1::ReleaseResponse> Release(Ledger& ledger, ClientId client,
                                              const v1::ReleaseRequest& request);
  absl::StatusOr<v1::ShareResponse> Share(Ledger& ledger, ClientId client,
                                          const v1::ShareRequest& request);
  absl::StatusOr<v1::BindResponse> Bind(Ledger& ledger, ClientId client,
                                        const v1::BindRequest& request);
  absl::StatusOr<v1::UnbindResponse> Unbind(Ledger& ledger, ClientId client,
                                            const v1::UnbindRequest& request);
  absl::StatusOr<v1::ListResponse> List(const Ledger& ledger, ClientId client,
                                        const v1::ListRequest& request);
  absl::StatusOr<v1::SeatList> GetSeats(const Ledger& ledger, ClientId client,
                                        const v1::GetSeatsRequest& request);
  absl::StatusOr<v1::Pool> GetPool(const Ledger& ledger, ClientId client,
                                   const v1::GetPoolRequest& request);

 private:
  // Runs a call that takes `hold`, unless an earlier sending of the call has, and answers with
  // `describe`.
  template <typename Response>
  void TakeHold(Transaction& transaction, HoldKey hold, PendingCall call,
                absl::StatusOr<Response> (*describe)(const Ledger&, HoldKey),
                Reply<Response> reply);

  // The same for a hold on buffers, whose descriptors the request may want delivered.
  template <typename Request>
  void TakeBuffers(Transaction& transaction, ClientId client, const Request& request,
                   PendingCall call, const Reply<v1::Grant>& reply);

  static Order OrderOne(Ledger& ledger, ClientId client, v1::ObjectRecord::Role role,
                        uint64_t size);
  static Order OrderBuffer(Ledger& ledger, ClientId client, const BufferSpec& buffer);
  // Adds `copies` of the layout's buffers to `orders`, from the request's memory or offer.
  template <typename Request>
  Step OrderBuffers(Ledger& ledger, ClientId client, const Layout& layout, const Request& request,
                    uint32_t copies, std::vector<Order> orders = {});
  // Attempts a ReplacePool that names its slots.
  static Step RenewSlots(Ledger& ledger, HoldKey hold, const v1::StreamRecord& stream,
                         const v1::ReplacePoolRequest& request, NewObjects fresh);

  const Allocators& allocators_;
  PendingCalls& pending_calls_;
  LinkServer& links_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_BROKER_H_
