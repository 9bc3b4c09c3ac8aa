#include "daemon/services/orders.h"

#include "absl/algorithm/container.h"
#include "proto/layout_codec.h"
#include "shm/status_macros.h"
#include "shm/stream/geometry.h"

namespace tensorbroker::daemon {
namespace {

Order BufferOrder(const BufferSpec& buffer, std::vector<std::string> kinds) {
  Order order{.kinds = std::move(kinds)};
  order.record.set_size(buffer.size);
  if (buffer.device.type == DeviceType::kGpu) order.gpu = buffer.device.index;
  return order;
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

absl::StatusOr<Recipe> Recipe::Of(const Allocators& allocators, const Layout& layout,
                                  const google::protobuf::RepeatedPtrField<std::string>& memory) {
  Recipe recipe;
  for (const BufferSpec& buffer : layout.buffers()) {
    TB_ASSIGN_OR_RETURN(auto kinds, allocators.Place(buffer, {memory.begin(), memory.end()}));
    recipe.orders_.push_back(BufferOrder(buffer, std::move(kinds)));
  }
  return recipe;
}

absl::StatusOr<Recipe> Recipe::Of(const Tables& tables, const v1::StreamRecord& stream) {
  const PoolRecord& pool = NewestPool(stream);
  TB_ASSIGN_OR_RETURN(const Layout layout, ParseLayout(tables.views.at(pool.view()).layout()));
  const std::vector<ObjectId> model = SlotsOf(tables, stream, pool).begin()->second;
  if (model.size() != layout.buffers().size()) {
    return absl::DataLossError("the stream's pool does not match its layout");
  }
  Recipe recipe;
  for (size_t index = 0; index < model.size(); ++index) {
    recipe.orders_.push_back(
        BufferOrder(layout.buffers()[index], {tables.objects.at(model[index]).memory()}));
  }
  return recipe;
}

absl::Status Recipe::Pack(const Layout& layout, uint32_t slots) {
  for (size_t index = 0; index < orders_.size(); ++index) {
    const BufferSpec& buffer = layout.buffers()[index];
    Order& order = orders_[index];
    if (!absl::c_linear_search(order.kinds, kSharedMemory)) {
      return absl::InvalidArgumentError(
          "a stream of more than 1,024 slots can be only in \"shm\" memory; lower its depth");
    }
    order.kinds = {kSharedMemory};
    order.record.set_size(stream::PackedStride(buffer.size, buffer.alignment) * slots);
  }
  return absl::OkStatus();
}

std::vector<Order> Recipe::Orders(Ledger& ledger, uid_t payer, size_t copies) const {
  std::vector<Order> orders;
  while (orders.size() < copies * buffers()) {
    Order& order = orders.emplace_back(orders_[orders.size() % buffers()]);
    order.record.set_id(ledger.NewId());
    order.record.set_payer(payer);
  }
  return orders;
}

void TakeFromOffer(ClientId client, uint64_t offer, std::vector<Order>& orders) {
  for (size_t index = 0; offer != 0 && index < orders.size(); ++index) {
    orders[index].offered = OfferedFd{client, offer, index, orders.size()};
  }
}

Step SlotStock::With(Ledger& ledger, uid_t payer, const Recipe& recipe, Purpose purpose,
                     size_t count, NewObjects made, absl::FunctionRef<Step(NewObjects)> use) {
  if (std::exchange(purpose_, purpose) != purpose) start_ = made.size();
  const size_t ready = (made.size() - start_) / recipe.buffers();
  if (ready < count) return Step::Make(recipe.Orders(ledger, payer, count - ready));
  return use(made.subspan(start_, count * recipe.buffers()));
}

Step SlotStock::With(Ledger& ledger, uid_t payer, const v1::StreamRecord& stream, size_t count,
                     NewObjects made, absl::FunctionRef<Step(NewObjects)> use) {
  if (count == 0) return use({});
  TB_ASSIGN_OR_RETURN(const Recipe recipe, Recipe::Of(ledger.tables(), stream));
  return With(ledger, payer, recipe, {stream.id(), OriginOf(NewestPool(stream))}, count, made, use);
}

}  // namespace tensorbroker::daemon
