#include "daemon/services/broker.h"

#include <algorithm>
#include <set>
#include <utility>

#include "daemon/io/secret.h"
#include "daemon/services/answers.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"

namespace tensorbroker::daemon {
namespace {

// For a request that may wait for a name or a stream.
template <typename Request>
PendingCall WaitingCall(const Request& request,
                        const std::function<Step(Ledger&, NewObjects)>& attempt) {
  const absl::Duration wait = absl::Milliseconds(std::min<uint64_t>(request.wait_ms(), INT64_MAX));
  return {.bytes = request.ByteSizeLong(),
          .topic = request.name(),
          .deadline = Deadline::After(wait),
          .attempt = attempt};
}

absl::StatusOr<Layout> LayoutToAllocate(const v1::Layout& message) {
  TB_ASSIGN_OR_RETURN(Layout layout, FromProto(message));
  if (layout.buffers().empty()) return absl::InvalidArgumentError("the layout has no buffer");
  return layout;
}

}  // namespace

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

template <typename Request>
void Broker::TakeBuffers(Transaction& transaction, ClientId client, const Request& request,
                         PendingCall call, const Reply<v1::Grant>& reply) {
  const auto deliver_and_reply = [this, client, &request, reply](Transaction& last,
                                                                 absl::StatusOr<v1::Grant> grant) {
    if (grant.ok() && request.deliver()) {
      std::vector<ObjectId> buffers;
      for (const v1::Buffer& buffer : grant->buffers()) buffers.push_back(buffer.id());
      links_.Of(last, client).Deliver(last.ledger(), request.hold(), buffers);
    }
    reply(last, std::move(grant));
  };
  TakeHold<v1::Grant>(transaction, {client, request.hold()}, std::move(call), GrantOf,
                      deliver_and_reply);
}

Order Broker::OrderOne(Ledger& ledger, ClientId client, v1::ObjectRecord::Role role,
                       uint64_t size) {
  Order order{.kinds = {kSharedMemory}};
  order.record.set_id(ledger.NewId());
  order.record.set_role(role);
  order.record.set_size(size);
  order.record.set_payer(ledger.ProcessOf(client).uid());
  return order;
}

Order Broker::OrderBuffer(Ledger& ledger, ClientId client, const BufferSpec& buffer) {
  Order order = OrderOne(ledger, client, v1::ObjectRecord::BUFFER, buffer.size);
  if (buffer.device.type == DeviceType::kGpu) order.gpu = buffer.device.index;
  return order;
}

template <typename Request>
Step Broker::OrderBuffers(Ledger& ledger, ClientId client, const Layout& layout,
                          const Request& request, uint32_t copies, std::vector<Order> orders) {
  const size_t each = layout.buffers().size();
  for (size_t index = 0; index < copies * each; ++index) {
    const BufferSpec& buffer = layout.buffers()[index % each];
    Order& order = orders.emplace_back(OrderBuffer(ledger, client, buffer));
    if (request.offer() != 0)
      order.offered = OfferedFd{client, request.offer(), index, copies * each};
    TB_ASSIGN_OR_RETURN(
        order.kinds, allocators_.Place(buffer, {request.memory().begin(), request.memory().end()}));
  }
  return Step::Make(std::move(orders));
}

Step Broker::RenewSlots(Ledger& ledger, HoldKey hold, const v1::StreamRecord& stream,
                        const v1::ReplacePoolRequest& request, NewObjects fresh) {
  // So no other call has changed the pool while these slots' buffers were being made.
  if (request.generation() != stream.pools().rbegin()->generation() + 1) {
    return absl::InvalidArgumentError("only_slots needs the very next generation");
  }
  const std::set<uint32_t> slots(request.only_slots().begin(), request.only_slots().end());
  if (*slots.rbegin() >= stream.geometry().slots()) {
    return absl::InvalidArgumentError("only_slots names a slot that the stream does not have");
  }
  TB_ASSIGN_OR_RETURN(const v1::Pool old,
                      PoolOf(ledger, hold, stream.pools().rbegin()->generation()));
  TB_ASSIGN_OR_RETURN(const Layout layout, FromProto(old.layout()));
  const size_t each = layout.buffers().size();
  std::vector<v1::ObjectRecord> buffers;
  std::vector<Order> orders;
  for (const v1::Buffer& buffer : old.buffers()) {
    const size_t index = buffers.size();
    buffers.push_back(ledger.tables().objects.at(buffer.id()));
    if (!slots.contains(index / each)) continue;
    if (orders.size() < fresh.size()) buffers.back() = fresh[orders.size()];
    orders.push_back(OrderBuffer(ledger, hold.client, layout.buffers()[index % each]));
    orders.back().kinds = {buffer.memory()};
  }
  if (fresh.empty()) return Step::Make(std::move(orders));
  return ledger.AddPool(hold, request.generation(), layout, buffers);
}

void Broker::Allocate(Transaction& transaction, ClientId client, const v1::AllocateRequest& request,
                      const Reply<v1::Grant>& reply) {
  const HoldKey hold{client, request.hold()};
  const auto attempt = [this, hold, &request, layout = LayoutToAllocate(request.layout())](
                           Ledger& ledger, NewObjects buffers) -> Step {
    if (!layout.ok()) return layout.status();
    if (buffers.empty()) return OrderBuffers(ledger, hold.client, *layout, request, 1);
    return ledger.Allocate(hold, *layout, buffers);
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

void Broker::CreateStream(Transaction& transaction, ClientId client,
                          const v1::CreateStreamRequest& request,
                          const Reply<v1::Attachment>& reply) {
  const auto attempt = [this, client, &request, layout = LayoutToAllocate(request.layout())](
                           Ledger& ledger, NewObjects objects) -> Step {
    if (!layout.ok()) return layout.status();
    TB_RETURN_IF_ERROR(ledger.CheckStreamRequest(client, request));
    if (ledger.tables().streams.contains(request.name())) {
      return Step::WaitWhile(absl::StatusCode::kAlreadyExists, ledger.TakeOver(client, request));
    }
    if (!objects.empty()) return ledger.CreateStream(client, request, *layout, objects);
    const stream::Geometry geometry = *wire::ToGeometry(request.geometry());
    return OrderBuffers(
        ledger, client, *layout, request, geometry.slots(),
        {OrderOne(ledger, client, v1::ObjectRecord::BOARD, stream::Board::SizeFor(geometry))});
  };
  TakeHold(transaction, {client, request.hold()}, WaitingCall(request, attempt), AttachmentOf,
           reply);
}

void Broker::Subscribe(Transaction& transaction, ClientId client,
                       const v1::SubscribeRequest& request, const Reply<v1::Attachment>& reply) {
  // The seat is made before any wait. So a subscriber that was there first is seated in the very
  // transaction that creates the stream, and gets its first frame.
  const auto attempt = [client, &request](Ledger& ledger, NewObjects objects) {
    if (objects.empty()) {
      return Step::Make(
          {OrderOne(ledger, client, v1::ObjectRecord::SEAT, sizeof(stream::SeatWords)),
           OrderOne(ledger, client, v1::ObjectRecord::DOORBELL, 0),
           OrderOne(ledger, client, v1::ObjectRecord::DOORBELL, 0)});
    }
    return Step::WaitWhile(absl::StatusCode::kNotFound, ledger.Subscribe(client, request, objects));
  };
  TakeHold(transaction, {client, request.hold()}, WaitingCall(request, attempt), AttachmentOf,
           reply);
}

void Broker::ReplacePool(Transaction& transaction, ClientId client,
                         const v1::ReplacePoolRequest& request, const Reply<v1::Pool>& reply) {
  const HoldKey hold{client, request.hold()};
  const auto attempt = [this, hold, &request, layout = LayoutToAllocate(request.layout())](
                           Ledger& ledger, NewObjects buffers) -> Step {
    if (!layout.ok()) return layout.status();
    TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.PublishedStream(hold));
    if (stream->pools().rbegin()->generation() == request.generation()) return absl::OkStatus();
    TB_RETURN_IF_ERROR(ledger.CheckNewPool(hold, request.generation()));
    if (!request.only_slots().empty()) return RenewSlots(ledger, hold, *stream, request, buffers);
    if (!buffers.empty()) return ledger.AddPool(hold, request.generation(), *layout, buffers);
    return OrderBuffers(ledger, hold.client, *layout, request, stream->geometry().slots());
  };
  const auto finish = [hold, &request, reply](Transaction& last, const absl::Status& status) {
    reply(last, status.ok() ? PoolOf(last.ledger(), hold, request.generation()) : status);
  };
  pending_calls_.Run(
      transaction,
      {.client = client, .bytes = request.ByteSizeLong(), .attempt = attempt, .finish = finish});
}

absl::StatusOr<v1::ReleaseResponse> Broker::Release(Ledger& ledger, ClientId client,
                                                    const v1::ReleaseRequest& request) {
  TB_RETURN_IF_ERROR(ledger.Release(client, request));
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
  return ListFor(ledger, client, request);
}

absl::StatusOr<v1::SeatList> Broker::GetSeats(const Ledger& ledger, ClientId client,
                                              const v1::GetSeatsRequest& request) {
  return SeatsOf(ledger, {client, request.hold()});
}

absl::StatusOr<v1::Pool> Broker::GetPool(const Ledger& ledger, ClientId client,
                                         const v1::GetPoolRequest& request) {
  return PoolOf(ledger, {client, request.hold()}, request.generation());
}

}  // namespace tensorbroker::daemon
