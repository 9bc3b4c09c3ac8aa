// The Broker service's methods that change streams.

#include <array>
#include <memory>

#include "absl/strings/str_format.h"
#include "daemon/services/answers.h"
#include "daemon/services/broker.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kSeatObjects = 3;  // The seat, and the two ends of its doorbell.

Order OrderBoard(Ledger& ledger, uid_t payer, const v1::Geometry& geometry) {
  return OrderOne(ledger, payer, v1::ObjectRecord::BOARD,
                  stream::Board::SizeFor(*wire::ToGeometry(geometry)));
}

Step AttemptRenewal(Ledger& ledger, uid_t payer, const v1::StreamRecord& stream,
                    const v1::ReplacePoolRequest& request, SlotStock& stock, NewObjects made) {
  const std::set<uint32_t> named(request.only_slots().begin(), request.only_slots().end());
  if (*named.rbegin() >= stream.geometry().slots() || stream.geometry().packed()) {
    return absl::InvalidArgumentError("only_slots names a slot that the stream does not have");
  }
  std::set<uint32_t> renewed;
  for (const auto& [slot, buffers] : SlotsOf(ledger.tables(), stream, NewestPool(stream))) {
    if (named.contains(slot)) renewed.insert(slot);
  }
  return stock.With(ledger, payer, stream, renewed.size(), made, [&](NewObjects buffers) {
    ledger.RenewSlots(std::string(stream.name()), renewed, buffers, request.serial());
    return absl::OkStatus();
  });
}

Step AttemptImport(Ledger& ledger, HoldKey hold, uid_t payer, const v1::ReplacePoolRequest& request,
                   const Layout& layout, NewObjects made) {
  if (!made.empty()) return ledger.ImportSlot(hold, request, layout, made);
  if (request.offer() == 0) return absl::InvalidArgumentError("an import needs an offer");
  std::vector<Order> orders;
  for (const BufferSpec& buffer : layout.buffers()) {
    orders.push_back(OrderOne(ledger, payer, v1::ObjectRecord::BUFFER, buffer.size));
  }
  TakeFromOffer(hold.client, request.offer(), orders);
  return Step::Make(std::move(orders));
}

absl::StatusOr<std::vector<Layout>> LayoutsOf(const v1::AdoptStreamRequest& request) {
  std::vector<Layout> layouts;
  for (const v1::Pool& pool : request.pools()) {
    TB_ASSIGN_OR_RETURN(layouts.emplace_back(), LayoutToAllocate(pool.layout()));
  }
  return layouts;
}

// Says in `record` what the descriptor of a pool's buffer must be.
absl::Status ExpectBuffer(const Allocators& allocators, const v1::Geometry& geometry,
                          const BufferSpec& spec, const v1::Buffer& buffer,
                          v1::ObjectRecord& record) {
  record.set_size(geometry.packed()
                      ? stream::PackedStride(spec.size, spec.alignment) * geometry.slots()
                      : spec.size);
  if (buffer.backing().imported() != 0) {
    if (!geometry.packed()) return absl::OkStatus();
    return absl::InvalidArgumentError("this pool cannot be imported");
  }
  if (buffer.backing().type() == v1::Backing::VULKAN ||
      buffer.backing().type() == v1::Backing::CUDA) {
    return absl::UnimplementedError("a GPU's memory cannot be adopted, since nothing can check it");
  }
  TB_RETURN_IF_ERROR(allocators.Place(spec, {buffer.memory()}).status());
  record.set_memory(buffer.memory());
  v1::Backing& backing = *record.mutable_backing();
  if (buffer.memory() != kSharedMemory) {
    backing.set_type(v1::Backing::DMA_BUF);
  } else if (buffer.backing().huge_page_bytes() != 0) {
    backing.set_huge_page_bytes(buffer.backing().huge_page_bytes());
    backing.set_huge_page_size(allocators.huge_pages().size().value_or(0));
  }
  return absl::OkStatus();
}

// What a stream's descriptors must be, in the order of the offer.
absl::StatusOr<std::vector<Order>> AdoptionOrders(Ledger& ledger, const Allocators& allocators,
                                                  ClientId client,
                                                  const v1::AdoptStreamRequest& request,
                                                  absl::Span<const Layout> layouts) {
  const uid_t payer = ledger.PayerFor(client, request.stream().peer());
  const v1::Geometry& geometry = request.stream().geometry();
  std::vector<Order> orders = {OrderBoard(ledger, payer, geometry)};
  orders.back().record.set_memory(kSharedMemory);
  for (int count = 0; count < request.seats_size(); ++count) {
    orders.push_back(OrderOne(ledger, payer, v1::ObjectRecord::SEAT, sizeof(stream::SeatWords)));
    orders.back().record.set_memory(kSharedMemory);
    orders.push_back(OrderOne(ledger, payer, v1::ObjectRecord::DOORBELL, 0));
  }
  const size_t first_buffer = orders.size();
  for (int number = 0; number < request.pools_size(); ++number) {
    const auto& specs = layouts[number].buffers();
    size_t index = 0;
    for (const v1::Buffer& buffer : request.pools(number).buffers()) {
      const BufferSpec& spec = specs[index++ % specs.size()];
      if (first_buffer + buffer.id() < orders.size()) continue;  // An earlier pool has it too.
      orders.push_back(OrderOne(ledger, payer, v1::ObjectRecord::BUFFER, 0));
      TB_RETURN_IF_ERROR(ExpectBuffer(allocators, geometry, spec, buffer, orders.back().record));
    }
  }
  for (Order& order : orders) {
    v1::ObjectRecord& record = order.record;
    record.set_adopted(record.role() != v1::ObjectRecord::BUFFER || !record.memory().empty());
  }
  TakeFromOffer(client, request.offer(), orders);
  return orders;
}

// What it would cost `uid` to take over the charge for a frame: on the host, and on discrete GPUs.
std::array<Demand, 2> CostsOfKeeping(const Ledger& ledger, uid_t uid,
                                     const v1::StreamRecord& stream,
                                     const v1::KeepFrameRequest& request) {
  const Slots slots = SlotsOf(ledger.tables(), stream, *PoolServing(stream, request.generation()));
  Demand on_host{.uid = uid}, on_gpus{.uid = uid, .gpu_size = kUnlimited};
  for (const ObjectId id : slots.at(request.slot())) {
    const v1::ObjectRecord& buffer = ledger.tables().objects.at(id);
    if (buffer.payer() == uid) continue;
    (buffer.backing().cuda().gpu_bytes() != 0 ? on_gpus : on_host).bytes += buffer.size();
    ++on_host.objects;
  }
  return {on_host, on_gpus};
}

}  // namespace

absl::StatusOr<Recipe> Broker::PoolRecipe(
    const v1::Geometry& geometry, const Layout& layout,
    const google::protobuf::RepeatedPtrField<std::string>& memory) const {
  TB_ASSIGN_OR_RETURN(Recipe recipe, Recipe::Of(object_manager_.allocators(), layout, memory));
  if (geometry.packed()) TB_RETURN_IF_ERROR(recipe.Pack(layout, geometry.slots()));
  return recipe;
}

absl::StatusOr<std::vector<Order>> Broker::OrderFirstPool(Ledger& ledger, ClientId client,
                                                          const v1::CreateStreamRequest& request,
                                                          const Layout& layout,
                                                          uint32_t needed_slots) {
  const v1::Geometry& geometry = request.geometry();
  TB_ASSIGN_OR_RETURN(const Recipe recipe, PoolRecipe(geometry, layout, request.memory()));
  uint32_t copies = geometry.packed() ? 1 : geometry.slots();
  if (geometry.elastic()) {
    const uint32_t awaited_room = pending_calls_.AwaitedRoom(request.name());
    copies = std::max(needed_slots, LeastSlots(geometry, layout.total_bytes(), awaited_room));
  }
  return recipe.Orders(ledger, ledger.PayerFor(client, request.peer()), copies);
}

Step Broker::OrderStream(Ledger& ledger, ClientId client, const v1::CreateStreamRequest& request,
                         const Layout& layout) {
  const Order board =
      OrderBoard(ledger, ledger.PayerFor(client, request.peer()), request.geometry());
  TB_ASSIGN_OR_RETURN(std::vector<Order> orders,
                      OrderFirstPool(ledger, client, request, layout, /*needed_slots=*/0));
  TakeFromOffer(client, request.offer(), orders);
  orders.insert(orders.begin(), board);
  return Step::Make(std::move(orders));
}

void Broker::CreateStream(Transaction& transaction, ClientId client,
                          const v1::CreateStreamRequest& request,
                          const Reply<v1::Attachment>& reply) {
  // The stream may come and go between attempts, so what was made for it may be used late or never.
  const auto attempt = [this, client, &request, layout = LayoutToAllocate(request.layout())](
                           Ledger& ledger, NewObjects made) -> Step {
    if (!layout.ok()) return layout.status();
    if (ledger.tables().streams.contains(request.name())) {
      return Step::WaitWhile(absl::StatusCode::kAlreadyExists, ledger.TakeOver(client, request));
    }
    if (!made.empty()) return ledger.CreateStream(client, request, *layout, made);
    TB_RETURN_IF_ERROR(ledger.CheckStreamRequest(client, request));
    return OrderStream(ledger, client, request, *layout);
  };
  TakeHold(transaction, {client, request.hold()}, WaitingCall(request, attempt), AttachmentOf,
           reply);
}

void Broker::Subscribe(Transaction& transaction, ClientId client,
                       const v1::SubscribeRequest& request, const Reply<v1::Attachment>& reply) {
  // The seat is made before any wait. So a subscriber that was there first is seated in the very
  // transaction that creates the stream, if that has room, and gets its first frame.
  const auto attempt = [client, &request, stock = SlotStock()](Ledger& ledger,
                                                               NewObjects made) mutable {
    const uid_t payer = ledger.ProcessOf(client).uid();
    if (made.empty()) {
      return Step::Make({OrderOne(ledger, payer, v1::ObjectRecord::SEAT, sizeof(stream::SeatWords)),
                         OrderOne(ledger, payer, v1::ObjectRecord::DOORBELL, 0),
                         OrderOne(ledger, payer, v1::ObjectRecord::DOORBELL, 0)});
    }
    const absl::StatusOr<uint32_t> slots = ledger.CheckSubscriber(client, request);
    if (!slots.ok()) return Step::WaitWhile(absl::StatusCode::kNotFound, slots.status());
    return stock.With(ledger, payer, ledger.tables().streams.at(request.name()), *slots, made,
                      [&](NewObjects buffers) {
                        return ledger.Subscribe(client, request, made.first(kSeatObjects), buffers);
                      });
  };
  PendingCall call = WaitingCall(request, attempt);
  call.room = std::min(request.max_held(), stream::kMaxHeld);
  TakeHold(transaction, {client, request.hold()}, std::move(call), AttachmentOf, reply);
}

Step Broker::AttemptNewPool(Ledger& ledger, HoldKey hold, const v1::ReplacePoolRequest& request,
                            const Layout& layout, SlotStock& stock, NewObjects made) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.PublishedStream(hold));
  if (request.serial() == 0) return absl::InvalidArgumentError("serial numbers start at 1");
  if (request.serial() <= stream->pool_serial()) {
    return absl::OkStatus();  // An earlier sending of the call has done it.
  }
  const uid_t payer = ledger.PayerFor(hold.client, stream->peer());
  if (request.has_import()) return AttemptImport(ledger, hold, payer, request, layout, made);
  TB_RETURN_IF_ERROR(ledger.CheckNewPool(hold));
  if (!request.only_slots().empty())
    return AttemptRenewal(ledger, payer, *stream, request, stock, made);

  const v1::Geometry& geometry = stream->geometry();
  if (request.offer() != 0 && (geometry.elastic() || geometry.packed())) {
    return absl::InvalidArgumentError("this stream's pool cannot be imported");
  }
  TB_ASSIGN_OR_RETURN(const Recipe recipe, PoolRecipe(geometry, layout, request.memory()));
  std::vector<uid_t> payers(geometry.packed() ? 1 : geometry.slots(), payer);
  if (geometry.elastic()) payers = ledger.PayersOfSlots(*stream, payer, layout.total_bytes());
  Step step = stock.With(ledger, payer, recipe, {}, payers.size(), made, [&](NewObjects buffers) {
    return ledger.AddPool(hold, layout, buffers, request.serial());
  });
  for (size_t back = 0; back < step.orders.size(); ++back) {  // They are for the last slots.
    const uid_t first_payer = payers[payers.size() - 1 - back / recipe.buffers()];
    if (first_payer != payer) step.orders[step.orders.size() - 1 - back].first_payer = first_payer;
  }
  TakeFromOffer(hold.client, request.offer(), step.orders);
  return step;
}

void Broker::ReplacePool(Transaction& transaction, ClientId client,
                         const v1::ReplacePoolRequest& request, const Reply<v1::Pool>& reply) {
  const HoldKey hold{client, request.hold()};
  const auto attempt = [this, hold, &request, layout = LayoutToAllocate(request.layout()),
                        stock = SlotStock()](Ledger& ledger, NewObjects made) mutable -> Step {
    return layout.ok() ? AttemptNewPool(ledger, hold, request, *layout, stock, made)
                       : layout.status();
  };
  const auto finish = [hold, reply](Transaction& last, const absl::Status& status) {
    reply(last, status.ok() ? PoolOf(last.ledger(), hold, /*generation=*/0) : status);
  };
  pending_calls_.Run(
      transaction,
      {.client = client, .bytes = request.ByteSizeLong(), .attempt = attempt, .finish = finish});
}

void Broker::KeepFrame(Transaction& transaction, ClientId client,
                       const v1::KeepFrameRequest& request, const Reply<v1::Grant>& reply) {
  const auto attempt = [this, client, &request, stock = SlotStock()](
                           Ledger& ledger, NewObjects made) mutable -> Step {
    TB_ASSIGN_OR_RETURN(const uint32_t slots, ledger.CheckKeepFrame(client, request));
    const uid_t payer = ledger.ProcessOf(client).uid();
    const v1::StreamRecord& stream = **ledger.AttachedStream({client, request.attachment()});
    if (slots == 0) {  // Otherwise the slot's new buffers are charged first, and then swapped.
      for (const Demand& cost : CostsOfKeeping(ledger, payer, stream, request)) {
        TB_RETURN_IF_ERROR(object_manager_.CheckRoom(cost));
      }
    }
    return stock.With(ledger, payer, stream, slots, made, [&](NewObjects buffers) {
      return ledger.KeepFrame(client, request, buffers);
    });
  };
  TakeHold(transaction, {client, request.hold()}, {.attempt = attempt}, GrantOf, reply);
}

void Broker::AdoptStream(Transaction& transaction, ClientId client,
                         const v1::AdoptStreamRequest& request,
                         const Reply<v1::Attachment>& reply) {
  const auto attempt = [this, client, &request, layouts = LayoutsOf(request)](
                           Ledger& ledger, NewObjects made) -> Step {
    if (!layouts.ok()) return layouts.status();
    if (!made.empty()) return ledger.AdoptStream(client, request, *layouts, made);
    TB_RETURN_IF_ERROR(ledger.CheckAdoption(client, request, *layouts));
    if (request.offer() == 0) return absl::InvalidArgumentError("an adoption needs an offer");
    TB_ASSIGN_OR_RETURN(
        std::vector<Order> orders,
        AdoptionOrders(ledger, object_manager_.allocators(), client, request, *layouts));
    if (AsksForNewPool(request)) {
      TB_ASSIGN_OR_RETURN(const std::vector<Order> pool,
                          OrderFirstPool(ledger, client, request.stream(), layouts->front(),
                                         SlotsToAdopt(request)));
      orders.insert(orders.end(), pool.begin(), pool.end());
    }
    return Step::Make(std::move(orders));
  };
  TakeHold(transaction, {client, request.hold()},
           {.bytes = request.ByteSizeLong(), .attempt = attempt}, AttachmentOf, reply);
}

void Broker::ReclaimSeat(Transaction& transaction, ClientId client,
                         const v1::ReclaimSeatRequest& request,
                         const Reply<v1::Attachment>& reply) {
  const auto attempt = [this, client, &request](Ledger& ledger, NewObjects) -> Step {
    absl::Status mapped;
    const absl::Status status = ledger.ReclaimSeat(client, request, [&](ObjectId id) -> uint64_t {
      const absl::StatusOr<stream::Seat> seat = stream::Seat::Map(object_manager_.Borrow(id), 1);
      mapped.Update(seat.status());
      return seat.ok() ? seat->words().key.load() : 0;
    });
    return status.ok() || mapped.ok() ? status : mapped;
  };
  TakeHold(transaction, {client, request.hold()}, {.attempt = attempt}, AttachmentOf, reply);
}

}  // namespace tensorbroker::daemon
