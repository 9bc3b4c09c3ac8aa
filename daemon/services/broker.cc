#include "daemon/services/broker.h"

#include <algorithm>
#include <set>
#include <utility>

#include "daemon/io/secret.h"
#include "daemon/services/answers.h"
#include "daemon/services/forwarding.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {

template <typename Request>
void Broker::TakeBuffers(Transaction& transaction, ClientId client, const Request& request,
                         PendingCall call, const Reply<v1::Grant>& reply) {
  const auto deliver_and_reply = [this, client, &request, reply](Transaction& last,
                                                                 absl::StatusOr<v1::Grant> grant) {
    if (grant.ok() && request.deliver()) {
      std::vector<ObjectId> buffers;
      for (const v1::Buffer& buffer : grant->buffers()) buffers.push_back(buffer.id());
      links_.Of(last.ledger(), client).Deliver(last.ledger(), request.hold(), buffers);
    }
    reply(last, std::move(grant));
  };
  TakeHold<v1::Grant>(transaction, {client, request.hold()}, std::move(call), GrantOf,
                      deliver_and_reply);
}

void Broker::Allocate(Transaction& transaction, ClientId client, const v1::AllocateRequest& request,
                      const Reply<v1::Grant>& reply) {
  const HoldKey hold{client, request.hold()};
  const auto attempt = [this, hold, &request, layout = LayoutToAllocate(request.layout())](
                           Ledger& ledger, NewObjects buffers) -> Step {
    if (!layout.ok()) return layout.status();
    if (!buffers.empty())
      return ledger.Allocate(hold, *layout, buffers, request.pass_on_read_only());
    TB_ASSIGN_OR_RETURN(const SlotSpec spec,
                        SlotSpec::Of(object_manager_.allocators(), *layout, request.memory()));
    std::vector<Order> orders = spec.Orders(ledger, ledger.ProcessOf(hold.client).uid());
    TakeFromOffer(hold.client, request.offer(), orders);
    return Step::Make(std::move(orders));
  };
  TakeBuffers(transaction, client, request, {.bytes = request.ByteSizeLong(), .attempt = attempt},
              reply);
}

void Broker::Redeem(Transaction& transaction, ClientId client, const v1::RedeemRequest& request,
                    const Reply<v1::Grant>& reply) {
  const auto attempt = [client, &request](Ledger& ledger, NewObjects) -> Step {
    return ledger.Redeem(client, request);
  };
  TakeBuffers(transaction, client, request, {.attempt = attempt}, reply);
}

void Broker::Open(Transaction& transaction, ClientId client, const v1::OpenRequest& request,
                  const Reply<v1::Grant>& reply) {
  const auto attempt = [client, &request](Ledger& ledger, NewObjects) {
    return Step::WaitWhile(absl::StatusCode::kNotFound, ledger.Open(client, request));
  };
  TakeBuffers(transaction, client, request, WaitingCall(request, attempt), reply);
}

absl::StatusOr<v1::ReleaseResponse> Broker::Release(Ledger& ledger, ClientId client,
                                                    const v1::ReleaseRequest& request) {
  TB_RETURN_IF_ERROR(ledger.Release(client, request));
  links_.Of(ledger, client).StopWatching(request.holds());
  return v1::ReleaseResponse();
}

absl::StatusOr<v1::ShareResponse> Broker::Share(Ledger& ledger, ClientId client,
                                                const v1::ShareRequest& request) {
  v1::ShareResponse response;
  TB_ASSIGN_OR_RETURN(*response.mutable_ticket(), NewSecret());
  TB_RETURN_IF_ERROR(ledger.Share(client, request, response.ticket()));
  return response;
}

absl::StatusOr<v1::BindResponse> Broker::Bind(Ledger& ledger, ClientId client,
                                              const v1::BindRequest& request) {
  TB_ASSIGN_OR_RETURN(const uint64_t generation, ledger.Bind(client, request));
  v1::BindResponse response;
  response.set_generation(generation);
  return response;
}

absl::StatusOr<v1::UnbindResponse> Broker::Unbind(Ledger& ledger, ClientId client,
                                                  const v1::UnbindRequest& request) {
  TB_RETURN_IF_ERROR(ledger.Unbind(ledger.ProcessOf(client), request.name()));
  return v1::UnbindResponse();
}

absl::StatusOr<v1::ListResponse> Broker::List(const Ledger& ledger, ClientId client,
                                              const v1::ListRequest& request) {
  if (request.watch() != 0) {
    TB_RETURN_IF_ERROR(links_.Of(ledger, client).WatchStreams(request.watch(), request.prefix()));
  }
  v1::ListResponse list = ListFor(ledger, client, request);
  for (v1::ListResponse::Entry& entry : *list.mutable_entries()) {
    if (entry.has_geometry())
      entry.set_layout(ShownLayout(object_manager_, ledger.tables().streams.at(entry.name())));
  }
  return list;
}

}  // namespace tensorbroker::daemon
