#include "daemon/services/orders.h"

#include "absl/algorithm/container.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/stream/board.h"
#include "shm/stream/geometry.h"

namespace tensorbroker::daemon {
namespace {

uint32_t GpuOf(const BufferSpec& buffer) {
  return buffer.device.type == DeviceType::kGpu ? buffer.device.index : 0;
}

}  // namespace

Order OrderOne(Ledger& ledger, uid_t payer, v1::ObjectRecord::Role role, uint64_t size) {
  Order order{.kinds = {kSharedMemory}};
  order.record.set_id(ledger.NewId());
  order.record.set_role(role);
  order.record.set_size(size);
  order.record.set_payer(payer);
  return order;
}

absl::StatusOr<Layout> LayoutToAllocate(const v1::Layout& message) {
  TB_ASSIGN_OR_RETURN(Layout layout, FromProto(message));
  if (layout.buffers().empty()) return absl::InvalidArgumentError("the layout has no buffer");
  return layout;
}

Order OrderBoard(Ledger& ledger, uid_t payer, const v1::Geometry& geometry) {
  Order order = OrderOne(ledger, payer, v1::ObjectRecord::BOARD,
                         stream::Board::SizeFor(*wire::ToGeometry(geometry)));
  order.sparse = geometry.elastic();
  return order;
}

absl::StatusOr<SlotSpec> SlotSpec::Of(
    const Allocators& allocators, const Layout& layout,
    const google::protobuf::RepeatedPtrField<std::string>& memory) {
  SlotSpec spec;
  spec.layout_ = layout;
  for (const BufferSpec& buffer : layout.buffers()) {
    TB_ASSIGN_OR_RETURN(spec.kinds_.emplace_back(),
                        allocators.Place(buffer, {memory.begin(), memory.end()}));
  }
  return spec;
}

absl::StatusOr<SlotSpec> SlotSpec::Of(const Allocators& allocators, const Tables& tables,
                                      const v1::StreamRecord& stream) {
  TB_ASSIGN_OR_RETURN(const Layout layout, ParseLayout(stream.layout()));
  TB_ASSIGN_OR_RETURN(SlotSpec spec, Of(allocators, layout, stream.memory()));
  const auto blocks = BlocksOf(tables, stream);
  const auto model = std::ranges::find_if(blocks, IsActive);
  if (model == blocks.end() || !spec.Allows(tables, *model)) return spec;
  auto kinds = spec.kinds_.begin();
  for (const ObjectId id : BuffersOf(tables, *model)) *kinds++ = {tables.objects.at(id).memory()};
  return spec;
}

PoolShape SlotSpec::ShapeFor(const v1::Geometry& geometry, bool imported) const {
  PoolShape shape{.imported = imported};
  for (const BufferSpec& buffer : layout_.buffers())
    shape.slot_bytes += stream::PackedStride(buffer.size, buffer.alignment);
  // A pool that is too deep for a block in each slot takes shared memory even as a second choice.
  const bool deep = geometry.depth() + geometry.loans() > stream::kMaxBlocks - stream::kMaxHeld / 2;
  const bool small = shape.slot_bytes <= stream::kSmallFrameBytes;
  const bool shared = absl::c_all_of(kinds_, [&](const std::vector<std::string>& kinds) {
    return kinds.front() == kSharedMemory ||
           (deep && small && absl::c_linear_search(kinds, kSharedMemory));
  });
  if (geometry.elastic() && shared && !imported) (small ? shape.packed : shape.sparse) = true;
  return shape;
}

bool SlotSpec::Allows(const Tables& tables, const v1::BlockRecord& block) const {
  const absl::Span<const ObjectId> ids = BuffersOf(tables, block);
  if (ids.size() != kinds_.size()) return false;
  for (size_t index = 0; index < ids.size(); ++index) {
    const auto is_its_kind = [&](const std::string& kind) {
      return Allocators::Canonical(kind, GpuOf(layout_.buffers()[index])) ==
             tables.objects.at(ids[index]).memory();
    };
    if (absl::c_none_of(kinds_[index], is_its_kind)) return false;
  }
  return true;
}

std::vector<Order> SlotSpec::Orders(Ledger& ledger, uid_t payer, const PlannedBlock& block) const {
  std::vector<Order> orders;
  for (const BufferSpec& buffer : layout_.buffers()) {
    Order order = OrderOne(ledger, payer, v1::ObjectRecord::BUFFER,
                           stream::BlockBytes(buffer.size, buffer.alignment, block.count));
    if (block.count == 1 && block.use != v1::BLOCK_ANNEX) order.kinds = kinds_[orders.size()];
    order.gpu = GpuOf(buffer);
    order.sparse = block.sparse;
    if (block.payer != payer) order.first_payer = block.payer;
    orders.push_back(std::move(order));
  }
  return orders;
}

void TakeFromOffer(ClientId client, uint64_t offer, std::vector<Order>& orders) {
  for (size_t index = 0; offer != 0 && index < orders.size(); ++index) {
    orders[index].offered = OfferedFd{client, offer, index, orders.size()};
  }
}

std::vector<Order> PendingBlockAllocations::Supply(Ledger& ledger, uid_t payer,
                                                   const SlotSpec& spec, NewObjects made,
                                                   BlockPlan& plan) {
  if (std::exchange(spec_, spec) != spec) ordered_.clear();
  std::multimap<Kind, size_t> unused = ordered_;
  std::vector<Order> orders;
  for (PlannedBlock& block : plan) {
    const Kind kind(block.count, block.payer, block.sparse);
    if (const auto ready = unused.extract(kind)) {
      block.buffers = made.subspan(ready.mapped(), spec.layout().buffers().size());
    } else {
      ordered_.emplace(kind, made.size() + orders.size());
      absl::c_move(spec.Orders(ledger, payer, block), std::back_inserter(orders));
    }
  }
  return orders;
}

}  // namespace tensorbroker::daemon
