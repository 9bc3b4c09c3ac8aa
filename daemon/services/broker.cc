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
Errand WaitingErrand(const Request& request, const std::function<Step(NewObjects)>& attempt) {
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
void Broker::TakeHold(HoldKey hold, Errand errand,
                      absl::StatusOr<Response> (*describe)(const Ledger&, HoldKey),
                      Reply<Response> reply) {
  errand.client = hold.client;
  errand.attempt = [this, hold, take = std::move(errand.attempt)](NewObjects objects) -> Step {
    if (ledger_.tables().holds.contains(hold)) return absl::OkStatus();
    TB_RETURN_IF_ERROR(ledger_.CheckNewHold(hold));
    return take(objects);
  };
  errand.finish = [this, hold, describe, reply = std::move(reply)](const absl::Status& status) {
    reply(status.ok() ? describe(ledger_, hold) : status);
  };
  errands_.Run(std::move(errand));
}

template <typename Request>
void Broker::TakeBuffers(ClientId client, const Request& request, Errand errand,
                         const Reply<v1::Grant>& reply) {
  const auto deliver_and_reply = [this, client, &request, reply](absl::StatusOr<v1::Grant> grant) {
    if (grant.ok() && request.deliver()) {
      std::vector<ObjectId> buffers;
      for (const v1::Buffer& buffer : grant->buffers()) buffers.push_back(buffer.id());
      links_.Of(client).Deliver(request.hold(), buffers);
    }
    reply(std::move(grant));
  };
  TakeHold<v1::Grant>({client, request.hold()}, std::move(errand), GrantOf, deliver_and_reply);
}

Order Broker::OrderOne(ClientId client, v1::ObjectRecord::Role role, uint64_t size) {
  Order order{.kinds = {kSharedMemory}};
  order.record.set_id(ledger_.NewId());
  order.record.set_role(role);
  order.record.set_size(size);
  order.record.set_payer(ledger_.ProcessOf(client).uid());
  return order;
}

Order Broker::OrderBuffer(ClientId client, const BufferSpec& buffer) {
  Order order = OrderOne(client, v1::ObjectRecord::BUFFER, buffer.size);
  if (buffer.device.type == DeviceType::kGpu) order.gpu = buffer.device.index;
  return order;
}

template <typename Request>
Step Broker::OrderBuffers(ClientId client, const Layout& layout, const Request& request,
                          uint32_t copies, std::vector<Order> orders) {
  const size_t each = layout.buffers().size();
  for (size_t index = 0; index < copies * each; ++index) {
    const BufferSpec& buffer = layout.buffers()[index % each];
    Order& order = orders.emplace_back(OrderBuffer(client, buffer));
    if (request.offer() != 0)
      order.offered = OfferedFd{client, request.offer(), index, copies * each};
    TB_ASSIGN_OR_RETURN(order.kinds,
                        core_.depot().allocators().Place(
                            buffer, {request.memory().begin(), request.memory().end()}));
  }
  return Step::Make(std::move(orders));
}

Step Broker::RenewSlots(HoldKey hold, const v1::StreamRecord& stream,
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
                      PoolOf(ledger_, hold, stream.pools().rbegin()->generation()));
  TB_ASSIGN_OR_RETURN(const Layout layout, FromProto(old.layout()));
  const size_t each = layout.buffers().size();
  std::vector<v1::ObjectRecord> buffers;
  std::vector<Order> orders;
  for (const v1::Buffer& buffer : old.buffers()) {
    const size_t index = buffers.size();
    buffers.push_back(ledger_.tables().objects.at(buffer.id()));
    if (!slots.contains(index / each)) continue;
    if (orders.size() < fresh.size()) buffers.back() = fresh[orders.size()];
    orders.push_back(OrderBuffer(hold.client, layout.buffers()[index % each]));
    orders.back().kinds = {buffer.memory()};
  }
  if (fresh.empty()) return Step::Make(std::move(orders));
  return ledger_.AddPool(hold, request.generation(), layout, buffers);
}

void Broker::Allocate(ClientId client, const v1::AllocateRequest& request,
                      const Reply<v1::Grant>& reply) {
  const HoldKey hold{client, request.hold()};
  const auto attempt = [this, hold, &request,
                        layout = LayoutToAllocate(request.layout())](NewObjects buffers) -> Step {
    if (!layout.ok()) return layout.status();
    if (buffers.empty()) return OrderBuffers(hold.client, *layout, request, 1);
    return ledger_.Allocate(hold, *layout, buffers);
  };
  TakeBuffers(client, request, {.bytes = request.ByteSizeLong(), .attempt = attempt}, reply);
}

void Broker::Redeem(ClientId client, const v1::RedeemRequest& request,
                    const Reply<v1::Grant>& reply) {
  const auto attempt = [this, client, &request](NewObjects) -> Step {
    return ledger_.Redeem(client, request);
  };
  TakeBuffers(client, request, {.attempt = attempt}, reply);
}

void Broker::Open(ClientId client, const v1::OpenRequest& request, const Reply<v1::Grant>& reply) {
  const auto attempt = [this, client, &request](NewObjects) {
    return Step::WaitWhile(absl::StatusCode::kNotFound, ledger_.Open(client, request));
  };
  TakeBuffers(client, request, WaitingErrand(request, attempt), reply);
}

void Broker::CreateStream(ClientId client, const v1::CreateStreamRequest& request,
                          const Reply<v1::Attachment>& reply) {
  const auto attempt = [this, client, &request,
                        layout = LayoutToAllocate(request.layout())](NewObjects objects) -> Step {
    if (!layout.ok()) return layout.status();
    TB_RETURN_IF_ERROR(ledger_.CheckStreamRequest(client, request));
    if (ledger_.tables().streams.contains(request.name())) {
      return Step::WaitWhile(absl::StatusCode::kAlreadyExists, ledger_.TakeOver(client, request));
    }
    if (!objects.empty()) return ledger_.CreateStream(client, request, *layout, objects);
    const stream::Geometry geometry = *wire::ToGeometry(request.geometry());
    return OrderBuffers(
        client, *layout, request, geometry.slots(),
        {OrderOne(client, v1::ObjectRecord::BOARD, stream::Board::SizeFor(geometry))});
  };
  TakeHold({client, request.hold()}, WaitingErrand(request, attempt), AttachmentOf, reply);
}

void Broker::Subscribe(ClientId client, const v1::SubscribeRequest& request,
                       const Reply<v1::Attachment>& reply) {
  // The seat is made before any wait. So a subscriber that was there first is seated in the very
  // turn that creates the stream, and gets its first frame.
  const auto attempt = [this, client, &request](NewObjects objects) {
    if (objects.empty()) {
      return Step::Make({OrderOne(client, v1::ObjectRecord::SEAT, sizeof(stream::SeatWords)),
                         OrderOne(client, v1::ObjectRecord::DOORBELL, 0),
                         OrderOne(client, v1::ObjectRecord::DOORBELL, 0)});
    }
    return Step::WaitWhile(absl::StatusCode::kNotFound,
                           ledger_.Subscribe(client, request, objects));
  };
  TakeHold({client, request.hold()}, WaitingErrand(request, attempt), AttachmentOf, reply);
}

void Broker::ReplacePool(ClientId client, const v1::ReplacePoolRequest& request,
                         const Reply<v1::Pool>& reply) {
  const HoldKey hold{client, request.hold()};
  const auto attempt = [this, hold, &request,
                        layout = LayoutToAllocate(request.layout())](NewObjects buffers) -> Step {
    if (!layout.ok()) return layout.status();
    TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger_.PublishedStream(hold));
    if (stream->pools().rbegin()->generation() == request.generation()) return absl::OkStatus();
    TB_RETURN_IF_ERROR(ledger_.CheckNewPool(hold, request.generation()));
    if (!request.only_slots().empty()) return RenewSlots(hold, *stream, request, buffers);
    if (!buffers.empty()) return ledger_.AddPool(hold, request.generation(), *layout, buffers);
    return OrderBuffers(hold.client, *layout, request, stream->geometry().slots());
  };
  const auto finish = [this, hold, &request, reply](const absl::Status& status) {
    reply(status.ok() ? PoolOf(ledger_, hold, request.generation()) : status);
  };
  errands_.Run(
      {.client = client, .bytes = request.ByteSizeLong(), .attempt = attempt, .finish = finish});
}

absl::StatusOr<v1::ReleaseResponse> Broker::Release(ClientId client,
                                                    const v1::ReleaseRequest& request) {
  TB_RETURN_IF_ERROR(ledger_.Release(client, request));
  return v1::ReleaseResponse();
}

absl::StatusOr<v1::ShareResponse> Broker::Share(ClientId client, const v1::ShareRequest& request) {
  v1::ShareResponse response;
  TB_ASSIGN_OR_RETURN(*response.mutable_ticket(), NewSecret());
  TB_RETURN_IF_ERROR(ledger_.Share(client, request, response.ticket()));
  return response;
}

absl::StatusOr<v1::BindResponse> Broker::Bind(ClientId client, const v1::BindRequest& request) {
  TB_ASSIGN_OR_RETURN(const uint64_t generation, ledger_.Bind(client, request));
  v1::BindResponse response;
  response.set_generation(generation);
  return response;
}

absl::StatusOr<v1::UnbindResponse> Broker::Unbind(ClientId client,
                                                  const v1::UnbindRequest& request) {
  TB_RETURN_IF_ERROR(ledger_.Unbind(ledger_.ProcessOf(client), request.name()));
  return v1::UnbindResponse();
}

absl::StatusOr<v1::ListResponse> Broker::List(ClientId client, const v1::ListRequest& request) {
  return ListFor(ledger_, client, request);
}

absl::StatusOr<v1::SeatList> Broker::GetSeats(ClientId client, const v1::GetSeatsRequest& request) {
  return SeatsOf(ledger_, {client, request.hold()});
}

absl::StatusOr<v1::Pool> Broker::GetPool(ClientId client, const v1::GetPoolRequest& request) {
  return PoolOf(ledger_, {client, request.hold()}, request.generation());
}

}  // namespace tensorbroker::daemon
