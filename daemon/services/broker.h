// The Broker service's methods, apart from gRPC. See proto/tensorbroker/v1/broker.proto.

#ifndef TENSORBROKER_DAEMON_SERVICES_BROKER_H_
#define TENSORBROKER_DAEMON_SERVICES_BROKER_H_

#include <functional>
#include <string>
#include <vector>

#include "daemon/core.h"
#include "daemon/services/link_server.h"
#include "daemon/services/orders.h"
#include "daemon/services/pending_calls.h"
#include "shm/status_macros.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::daemon {

// Called once, in a transaction. The request lives until then.
template <typename Response>
using Reply = std::function<void(Transaction&, absl::StatusOr<Response>)>;

// Every method needs a connected client.
class Broker {
 public:
  Broker(ObjectManager& object_manager, PendingCalls& pending_calls, LinkServer& links)
      : object_manager_(object_manager), pending_calls_(pending_calls), links_(links) {}

  void Allocate(Transaction& transaction, ClientId client, const v1::AllocateRequest& request,
                const Reply<v1::Grant>& reply);
  void Redeem(Transaction& transaction, ClientId client, const v1::RedeemRequest& request,
              const Reply<v1::Grant>& reply);
  void Open(Transaction& transaction, ClientId client, const v1::OpenRequest& request,
            const Reply<v1::Grant>& reply);

  // Streams: broker_streams.cc.
  void CreateStream(Transaction& transaction, ClientId client,
                    const v1::CreateStreamRequest& request, const Reply<v1::Attachment>& reply);
  void Subscribe(Transaction& transaction, ClientId client, const v1::SubscribeRequest& request,
                 const Reply<v1::Attachment>& reply);
  void UpdateTable(Transaction& transaction, ClientId client, const v1::UpdateTableRequest& request,
                   const Reply<v1::Table>& reply);
  void UpdateSeat(Transaction& transaction, ClientId client, const v1::UpdateSeatRequest& request,
                  const Reply<v1::Table>& reply);
  void KeepFrame(Transaction& transaction, ClientId client, const v1::KeepFrameRequest& request,
                 const Reply<v1::Grant>& reply);

  // Healing: broker_adoption.cc.
  void AdoptStream(Transaction& transaction, ClientId client, const v1::AdoptStreamRequest& request,
                   const Reply<v1::Attachment>& reply);
  void ReclaimSeat(Transaction& transaction, ClientId client, const v1::ReclaimSeatRequest& request,
                   const Reply<v1::Attachment>& reply);

  // Services: broker_services.cc.
  void Serve(Transaction& transaction, ClientId client, const v1::ServeRequest& request,
             const Reply<v1::ServiceTable>& reply);
  void OpenChannel(Transaction& transaction, ClientId client, const v1::OpenChannelRequest& request,
                   const Reply<v1::ServiceTable>& reply);
  void UpdateService(Transaction& transaction, ClientId client,
                     const v1::UpdateServiceRequest& request, const Reply<v1::ServiceTable>& reply);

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

 private:
  // Runs a call that takes `hold`, and answers with `describe`. If the hold exists, the client has
  // sent the call again, and only gets the answer.
  template <typename Response>
  void TakeHold(Transaction& transaction, HoldKey hold, PendingCall call,
                absl::StatusOr<Response> (*describe)(const Ledger&, HoldKey),
                Reply<Response> reply);

  // The same for a hold on buffers, whose descriptors the request may want delivered.
  template <typename Request>
  void TakeBuffers(Transaction& transaction, ClientId client, const Request& request,
                   PendingCall call, const Reply<v1::Grant>& reply);

  // Runs a call that answers with the table of the stream that its hold is on.
  template <typename Request>
  void AnswerWithTable(Transaction& transaction, ClientId client, const Request& request,
                       const std::function<Step(Ledger&, NewObjects)>& attempt,
                       const Reply<v1::Table>& reply);

  ObjectManager& object_manager_;
  PendingCalls& pending_calls_;
  LinkServer& links_;
};

template <typename Response>
void Broker::TakeHold(Transaction& transaction, HoldKey hold, PendingCall call,
                      absl::StatusOr<Response> (*describe)(const Ledger&, HoldKey),
                      Reply<Response> reply) {
  call.client = hold.client;
  call.attempt = [hold, take = std::move(call.attempt)](Ledger& ledger,
                                                        NewObjects objects) -> Step {
    if (ledger.tables().holds.contains(hold)) return absl::OkStatus();
    TB_RETURN_IF_ERROR(ledger.CheckNewHold(hold));
    return take(ledger, objects);
  };
  call.finish = [hold, describe, reply = std::move(reply)](Transaction& last,
                                                           const absl::Status& status) {
    reply(last, status.ok() ? describe(last.ledger(), hold) : status);
  };
  pending_calls_.Run(transaction, std::move(call));
}

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_BROKER_H_
