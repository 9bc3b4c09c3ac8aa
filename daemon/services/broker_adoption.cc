// The Broker service's methods that bring back a stream which an earlier daemon had.

#include <utility>
#include <vector>

#include "daemon/services/answers.h"
#include "daemon/services/broker.h"
#include "daemon/services/stream_keeper.h"
#include "proto/layout_codec.h"
#include "shm/status_macros.h"
#include "shm/stream/seat.h"

namespace tensorbroker::daemon {

namespace {

// The stream's, and then that of each block that has buffers.
absl::StatusOr<std::vector<Layout>> LayoutsOf(const v1::AdoptStreamRequest& request) {
  std::vector<Layout> layouts;
  TB_ASSIGN_OR_RETURN(layouts.emplace_back(), LayoutToAllocate(request.stream().layout()));
  for (const v1::Block& block : request.blocks()) {
    if (block.buffers().empty()) continue;
    TB_ASSIGN_OR_RETURN(layouts.emplace_back(), ParseLayout(block.layout()));
    if (std::cmp_not_equal(block.buffers_size(), layouts.back().buffers().size())) {
      return absl::InvalidArgumentError("a block's buffers do not match its layout");
    }
  }
  return layouts;
}

// Says in `record` what the descriptor of a block's buffer must be.
absl::Status ExpectBuffer(const Allocators& allocators, uint32_t slots, const BufferSpec& spec,
                          const v1::Buffer& buffer, v1::ObjectRecord& record) {
  record.set_size(stream::BlockBytes(spec.size, spec.alignment, slots));
  if (slots != 1 && buffer.memory() != kSharedMemory)
    return absl::InvalidArgumentError("only shared memory can have several slots");
  if (buffer.backing().imported() != 0) return absl::OkStatus();
  if (buffer.backing().type() == v1::Backing::VULKAN ||
      buffer.backing().type() == v1::Backing::CUDA) {
    return absl::UnimplementedError("a GPU's memory cannot be adopted, since nothing can check it");
  }
  TB_RETURN_IF_ERROR(allocators.Place(spec, {buffer.memory()}).status());
  record.set_memory(buffer.memory());
  v1::Backing& backing = *record.mutable_backing();
  if (buffer.memory() != kSharedMemory) {
    backing.set_type(v1::Backing::DMA_BUF);
    return absl::OkStatus();
  }
  backing.set_sparse(buffer.backing().sparse());
  if (buffer.backing().huge_page_bytes() != 0) {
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
  const uid_t payer = ledger.ProcessOf(client).uid();
  std::vector<Order> orders = {OrderBoard(ledger, payer, request.stream().geometry())};
  orders.back().record.set_memory(kSharedMemory);
  orders.back().record.mutable_backing()->set_sparse(orders.back().sparse);
  for (int count = 0; count < request.seats_size(); ++count) {
    orders.push_back(OrderOne(ledger, payer, v1::ObjectRecord::SEAT, sizeof(stream::SeatWords)));
    orders.back().record.set_memory(kSharedMemory);
    orders.push_back(OrderOne(ledger, payer, v1::ObjectRecord::DOORBELL, 0));
  }
  for (const v1::Block& block : request.blocks()) {
    if (!block.buffers().empty()) layouts.remove_prefix(1);
    for (int index = 0; index < block.buffers_size(); ++index) {
      orders.push_back(OrderOne(ledger, payer, v1::ObjectRecord::BUFFER, 0));
      TB_RETURN_IF_ERROR(ExpectBuffer(allocators, block.count(), layouts.front().buffers()[index],
                                      block.buffers(index), orders.back().record));
    }
  }
  for (Order& order : orders) {
    v1::ObjectRecord& record = order.record;
    record.set_adopted(record.role() != v1::ObjectRecord::BUFFER || !record.memory().empty());
  }
  TakeFromOffer(client, request.offer(), orders);
  return orders;
}

// Notes the frames that the board and each seat have counted, so that rates can start from there.
absl::StatusOr<std::vector<v1::ObjectRecord>> WithCounts(const ObjectManager& object_manager,
                                                         const v1::AdoptStreamRequest& request,
                                                         NewObjects made) {
  std::vector objects(made.begin(), made.end());
  for (v1::ObjectRecord& object : objects) {
    if (object.role() == v1::ObjectRecord::BOARD) {
      TB_ASSIGN_OR_RETURN(const stream::Board board,
                          MapBoard(object_manager, object.id(), request.stream().geometry()));
      object.set_count_at_adoption(board.window().head);
    } else if (object.role() == v1::ObjectRecord::SEAT) {
      TB_ASSIGN_OR_RETURN(const stream::Seat seat,
                          stream::Seat::Map(object_manager.Borrow(object.id())));
      object.set_count_at_adoption(seat.words().delivered);
    }
  }
  return objects;
}

}  // namespace

void Broker::AdoptStream(Transaction& transaction, ClientId client,
                         const v1::AdoptStreamRequest& request,
                         const Reply<v1::Attachment>& reply) {
  const auto attempt = [this, client, &request, layouts = LayoutsOf(request)](
                           Ledger& ledger, NewObjects made) -> Step {
    if (!layouts.ok()) return layouts.status();
    if (!made.empty()) {
      TB_ASSIGN_OR_RETURN(const auto objects, WithCounts(object_manager_, request, made));
      return ledger.AdoptStream(client, request, *layouts, objects);
    }
    TB_RETURN_IF_ERROR(ledger.CheckAdoption(client, request));
    if (request.offer() == 0) return absl::InvalidArgumentError("an adoption needs an offer");
    const Allocators& allocators = object_manager_.allocators();
    TB_RETURN_IF_ERROR(
        SlotSpec::Of(allocators, layouts->front(), request.stream().memory()).status());
    TB_ASSIGN_OR_RETURN(std::vector<Order> orders,
                        AdoptionOrders(ledger, allocators, client, request, *layouts));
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
      const absl::StatusOr<stream::Seat> seat = stream::Seat::Map(object_manager_.Borrow(id));
      mapped.Update(seat.status());
      return seat.ok() ? seat->words().key.load() : 0;
    });
    return status.ok() || mapped.ok() ? status : mapped;
  };
  TakeHold(transaction, {client, request.hold()}, {.attempt = attempt}, AttachmentOf, reply);
}

}  // namespace tensorbroker::daemon
