#include "client/src/stream/pool_upkeep.h"

#include <algorithm>
#include <utility>

#include "proto/layout_codec.h"

namespace tensorbroker::internal {

namespace {

constexpr absl::Duration kBetweenLooksAtRetired = absl::Milliseconds(250);

// Each takes the budget twice for a moment.
constexpr size_t kMostRenewalsAtOnce = 8;

bool IsSparse(const BlockTable& blocks, const Block& block) {
  return blocks.entries().at(block.id).message.buffers(0).backing().sparse();
}

bool HasPages(const BlockTable& blocks, const Block& block) {
  return block.used || !IsSparse(blocks, block);
}

size_t CountWarm(const SlotTable& table, const BlockTable& blocks) {
  return std::ranges::count_if(
      table.regular, [&](const Block::Shared& block) { return HasPages(blocks, *block); });
}

}  // namespace

PublisherDataPath::Change SlotsToLend(const BlockTable& blocks, const v1::Table& table) {
  auto slots = std::make_shared<SlotTable>(
      SlotTable{.imported = table.imported(), .sparse = table.warm_slots() != 0});
  stream::LendingOrder order;
  for (const auto& [id, entry] : blocks.entries()) {
    order.forwardable |= entry.message.count() == 1;
    if (entry.message.retired() || entry.mapped == nullptr) continue;
    const v1::BlockUse use = entry.message.use();
    (use == v1::BLOCK_REGULAR    ? slots->regular
     : use == v1::BLOCK_OVERSIZE ? slots->oversize
                                 : slots->annexes)
        .push_back(entry.mapped);
  }
  std::ranges::sort(slots->oversize, {},
                    [](const Block::Shared& block) { return block->layout.total_bytes(); });
  std::ranges::sort(slots->regular, {}, [&](const Block::Shared& block) {
    return std::pair(IsSparse(blocks, *block), block->first_slot);
  });

  for (const Block::Shared& block : slots->regular) {
    slots->by_slot.resize(
        std::max<size_t>(slots->by_slot.size(), block->first_slot + block->count));
    std::fill_n(slots->by_slot.begin() + block->first_slot, block->count, block.get());
    for (uint32_t index = 0; index < block->count; ++index)
      order.slots.push_back(block->first_slot + index);
    order.large = block->layout.total_bytes() > stream::kSmallFrameBytes;
  }
  order.batch = std::min<size_t>(order.slots.size(), slots->sparse ? table.warm_slots() : SIZE_MAX);
  return {.table = std::move(slots), .order = std::move(order)};
}

std::vector<uint64_t> PoolUpkeep::BlocksToCommit(const SlotTable& table, const BlockTable& blocks,
                                                 size_t warm_slots) {
  const size_t used = std::ranges::count_if(
      table.regular, [](const Block::Shared& block) { return block->used.load(); });
  // One ahead, but only while the number in use is rising, or each would be committed and emptied
  // in turn.
  const size_t wanted =
      std::max(warm_slots, std::exchange(used_blocks_, used) < used ? used + 1 : 0);
  size_t warm = CountWarm(table, blocks);
  std::vector<uint64_t> ids;
  for (const Block::Shared& block : table.regular) {
    if (IsSparse(blocks, *block) && ids.size() < stream::kMaxHeld &&
        (block->used || warm++ < wanted))
      ids.push_back(block->id);
  }
  return ids;
}

std::vector<uint64_t> PoolUpkeep::ColdBlocks(const SlotTable& table, const PoolUse& use,
                                             const BlockTable& blocks, size_t warm_slots) {
  size_t warm = CountWarm(table, blocks);
  const std::map<uint64_t, uint64_t> before = std::exchange(cooling_, {});
  std::vector<uint64_t> cold;
  for (size_t index = use.idle_since.size(); index-- > 0 && warm > warm_slots;) {
    const Block& block = *table.regular[index];
    if (!use.idle_since[index] || !HasPages(blocks, block)) continue;
    const auto earlier = before.find(block.id);
    if (earlier != before.end() && earlier->second == *use.idle_since[index]) {
      cold.push_back(block.id);
      used_blocks_ -= block.used && used_blocks_ != 0;
      --warm;
    } else {
      cooling_[block.id] = *use.idle_since[index];
    }
  }
  if (warm <= warm_slots) cooling_.clear();
  return cold;
}

PoolUpkeep::Plan PoolUpkeep::Look(PublisherDataPath& data_path, const BlockTable& blocks,
                                  absl::Span<const stream::SubscriberEntry> subscribers,
                                  size_t warm_slots, bool elastic) {
  const std::shared_ptr<const SlotTable> table = data_path.table();
  const PoolUse use = data_path.Survey();
  if (std::exchange(activity_, use.activity + blocks.version()) != use.activity + blocks.version())
    quiet_at_ = Deadline::After(2 * kColdAfter);
  Plan plan;
  const auto look_by = [&plan](Deadline time) { plan.next = std::min(plan.next, time); };

  std::vector<uint64_t> retired;
  for (const auto& [id, entry] : blocks.entries()) {
    if (entry.message.retired()) retired.push_back(id);
  }
  if (!retired.empty()) {
    absl::flat_hash_set<uint64_t> busy = stream::BlocksInUse(data_path.board(), subscribers);
    busy.insert(use.lent_blocks.begin(), use.lent_blocks.end());
    plan.unfinished = std::erase_if(retired, [&](uint64_t id) { return busy.contains(id); }) != 0;
    if (!retired.empty())
      plan.requests.emplace_back().mutable_drop()->Add(retired.begin(), retired.end());
    if (plan.unfinished && !quiet_at_.passed()) look_by(Deadline::After(kBetweenLooksAtRetired));
  }

  if (table->sparse) {
    const std::vector<uint64_t> ids = BlocksToCommit(*table, blocks, warm_slots);
    if (!ids.empty()) plan.requests.emplace_back().mutable_commit()->Add(ids.begin(), ids.end());
  }

  const Layout layout = data_path.layout();
  const uint64_t slot_bytes =
      table->regular.empty() ? 0 : table->regular.front()->layout.total_bytes();
  const bool roomy = elastic && !table->imported && slot_bytes > stream::kSmallFrameBytes &&
                     2 * layout.total_bytes() <= slot_bytes;
  const bool too_warm = table->sparse && CountWarm(*table, blocks) > warm_slots;
  // A process that has locked its memory wants no change that could make a frame wait.
  if ((!roomy && !too_warm && table->oversize.empty()) || data_path.board().IsLocked()) return plan;

  if (next_cooling_.passed()) {
    next_cooling_ = Deadline::After(kColdAfter);
    v1::UpdateTableRequest unused;
    for (const Block::Shared& block : table->oversize) {
      if (!block->used.exchange(false)) unused.add_retire(block->id);
    }
    if (!slots_filled_.exchange(!roomy) && roomy) *unused.mutable_resize() = ToProto(layout);
    const std::vector<uint64_t> cold =
        unused.has_resize() ? std::vector<uint64_t>() : ColdBlocks(*table, use, blocks, warm_slots);
    if (unused.ByteSizeLong() != 0) plan.requests.push_back(std::move(unused));
    for (size_t index = 0; index < cold.size(); ++index) {
      if (index % kMostRenewalsAtOnce == 0) plan.requests.emplace_back();
      plan.requests.back().add_renew(cold[index]);
    }
  }
  plan.unfinished = true;
  if (!quiet_at_.passed() || !table->oversize.empty()) look_by(next_cooling_);
  return plan;
}

}  // namespace tensorbroker::internal
