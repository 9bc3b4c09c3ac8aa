// How many slots a stream's pool needs, and who pays for them. docs/streams-protocol.md has the
// rule.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

namespace {

// The newest frame, the one that is being written, and one ahead.
constexpr uint32_t kLeastWarmSlots = 3;

// A packed block has this many spare slots, so that most subscribers need no block of their own.
uint32_t SpareSlots(PoolShape shape) {
  return std::clamp<uint64_t>((256 << 10) / std::max<uint64_t>(shape.slot_bytes, 1), 2, 64);
}

// A driver's pool gives up the frames of a default window before it refuses a loan.
bool YieldsWindow(const v1::StreamRecord& stream) {
  return stream.imported() && stream.geometry().adaptive_window();
}

uint32_t PublishersShare(const v1::StreamRecord& stream) {
  return (YieldsWindow(stream) ? 1 : stream.geometry().depth()) + stream.geometry().loans();
}

uint32_t PublishersWarmSlots(const v1::StreamRecord& stream) {
  return stream.geometry().adaptive_window() ? kLeastWarmSlots
                                             : std::max(kLeastWarmSlots, PublishersShare(stream));
}

uint32_t ShareOfSeat(const v1::StreamRecord& stream, const v1::HoldRecord& hold) {
  const v1::HoldRecord::Subscriber& seat = hold.subscriber();
  return ShareOf(stream, seat.room(), seat.backlog(), seat.delivery());
}

// The daemon commits what a subscriber asks for beyond the usual, or the publisher's cgroup would
// be charged for that subscriber's frames.
uint32_t WarmPartOf(uint32_t share) { return share > 2 * wire::kFirstRoom ? share : 0; }

// Finds slots on the board for new blocks.
class Planner {
 public:
  Planner(const v1::StreamRecord& stream, PoolShape shape) : stream_(stream), shape_(shape) {}

  void Occupy(uint32_t first_slot, uint32_t count) {
    taken_[first_slot] = count;
    slots_ += count;
  }

  uint64_t slots() const { return slots_; }
  BlockPlan plan() && { return std::move(plan_); }

  // Adds `count` slots, of which the first `warm` are committed.
  absl::Status Add(uid_t payer, uint32_t count, uint32_t warm) {
    const uint32_t each = shape_.packed ? count : 1;
    uint64_t slot = 0;
    auto next = taken_.begin();
    for (uint32_t added = 0; added < count; added += each, slot += each) {
      for (; next != taken_.end() && next->first < slot + each; ++next)
        slot = uint64_t{next->first} + next->second;
      TB_RETURN_IF_ERROR(CheckSlots(stream_, slot + each));
      if (taken_.size() == stream::kMaxBlocks) {
        return absl::ResourceExhaustedError(absl::StrFormat(
            "stream %s would have over %d slots, which is the limit unless its frames have at most "
            "%d bytes of \"shm\" memory; lower depth, backlog or max_held",
            Quote(stream_.name()), stream::kMaxBlocks, stream::kSmallFrameBytes));
      }
      Occupy(slot, each);
      plan_.push_back({.first_slot = static_cast<uint32_t>(slot),
                       .count = each,
                       .payer = payer,
                       .sparse = shape_.sparse && added >= warm});
    }
    return absl::OkStatus();
  }

  // Has `payer` make up for a shortfall, with `added` slots at most unless they are packed.
  absl::Status Cover(uint64_t needed, uid_t payer, uint32_t added, uint32_t warm) {
    if (slots_ >= needed) return absl::OkStatus();
    return Add(payer,
               shape_.packed ? std::max(added, SpareSlots(shape_))
                             : std::min<uint64_t>(added, needed - slots_),
               warm);
  }

 private:
  const v1::StreamRecord& stream_;
  const PoolShape shape_;
  std::map<uint32_t, uint32_t> taken_;  // The first slot and the count of each block.
  uint64_t slots_ = 0;
  BlockPlan plan_;
};

uint64_t ActiveSlots(const Tables& tables, const v1::StreamRecord& stream) {
  uint64_t slots = 0;
  for (const v1::BlockRecord& block : BlocksOf(tables, stream))
    slots += IsActive(block) ? block.count() : 0;
  return slots;
}

bool IsSpare(const v1::StreamRecord& stream, const v1::BlockRecord& block, int64_t spare_slots) {
  return stream.geometry().elastic() && !stream.imported() && IsActive(block) &&
         block.first_slot() != 0 && block.count() <= spare_slots;
}

}  // namespace

uint32_t ShareOf(const v1::StreamRecord& stream, uint32_t room, uint32_t backlog,
                 v1::Delivery delivery) {
  const uint32_t depth = stream.geometry().depth();
  if (YieldsWindow(stream) && delivery == v1::DELIVERY_LOSSLESS)
    return room + (backlog != 0 ? backlog : depth) - 1;
  return room + std::max(backlog, depth) - depth;
}

absl::Status CheckSlots(const v1::StreamRecord& stream, uint64_t needed) {
  const v1::Geometry& geometry = stream.geometry();
  if (needed <= geometry.slots()) return absl::OkStatus();
  const uint32_t own = PublishersShare(stream);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "stream %s has %d slots and needs %d (depth %d + %d on loan + %d held by subscribers); lower "
      "max_held or backlog, or %s",
      Quote(stream.name()), geometry.slots(), needed, own - geometry.loans(), geometry.loans(),
      needed - own,
      geometry.elastic() ? "end a subscriber, since that is as far as a pool grows by itself"
                         : "create it with more slots"));
}

std::vector<HoldKey> Ledger::SeatsOf(const v1::StreamRecord& stream) const {
  const std::set<HoldKey>& seats = records_.AttachedTo(stream.name()).subscribers;
  std::vector sorted(seats.begin(), seats.end());
  std::ranges::sort(sorted, {}, [this](HoldKey key) {
    return std::pair(tables().holds.at(key).subscriber().hops(), key);
  });
  return sorted;
}

uint64_t Ledger::NeededSlots(const v1::StreamRecord& stream,
                             absl::Span<const HoldKey> seats) const {
  uint64_t needed = PublishersShare(stream);
  for (const HoldKey key : seats) needed += ShareOfSeat(stream, tables().holds.at(key));
  return needed;
}

uint64_t Ledger::WarmSlots(const v1::StreamRecord& stream) const {
  uint64_t warm = PublishersWarmSlots(stream);
  for (const HoldKey key : SeatsOf(stream))
    warm += WarmPartOf(ShareOfSeat(stream, tables().holds.at(key)));
  return warm;
}

absl::StatusOr<BlockPlan> Ledger::PlanPool(const v1::StreamRecord& stream,
                                           absl::Span<const HoldKey> seats, PoolShape shape) const {
  const v1::Geometry& geometry = stream.geometry();
  if (shape.imported && geometry.elastic())
    return absl::InvalidArgumentError("this stream's pool cannot be imported");
  v1::StreamRecord planned = stream;
  planned.set_imported(shape.imported);
  TB_RETURN_IF_ERROR(CheckSlots(planned, NeededSlots(planned, seats)));
  Planner planner(planned, shape);
  uint64_t needed = PublishersShare(planned);
  // A search for free slots looks at each one, so a deep pool has more of them for it to find.
  const uint64_t spare =
      shape.packed ? std::clamp<uint64_t>(needed / 8, SpareSlots(shape), stream::kMaxSharedRoom / 4)
                   : 0;
  const uint64_t own =
      geometry.elastic() ? std::min<uint64_t>(needed + spare, geometry.slots()) : geometry.slots();
  TB_RETURN_IF_ERROR(planner.Add(stream.payer(), own, PublishersWarmSlots(planned)));
  for (const HoldKey key : seats) {
    const uint32_t share = ShareOfSeat(planned, tables().holds.at(key));
    TB_RETURN_IF_ERROR(
        planner.Cover(needed += share, ProcessOf(key.client).uid(), share, WarmPartOf(share)));
  }
  return std::move(planner).plan();
}

absl::StatusOr<BlockPlan> Ledger::PlanGrowth(const v1::StreamRecord& stream, PoolShape shape,
                                             uid_t payer, uint32_t added, uint32_t share) const {
  const uint64_t needed = NeededSlots(stream) + added;
  TB_RETURN_IF_ERROR(CheckSlots(stream, needed));
  if (stream.imported()) return BlockPlan();
  Planner planner(stream, shape);
  for (const v1::BlockRecord& block : BlocksOf(tables(), stream)) {
    if (IsActive(block)) planner.Occupy(block.first_slot(), block.count());
  }
  if (added != 0) {
    TB_RETURN_IF_ERROR(planner.Cover(needed, payer, added, WarmPartOf(share)));
  } else if (const uint64_t wanted =
                 stream.geometry().elastic() ? needed : stream.geometry().slots();
             planner.slots() < wanted) {
    TB_RETURN_IF_ERROR(planner.Add(payer, wanted - planner.slots(), kLeastWarmSlots));
  }
  return std::move(planner).plan();
}

std::map<uid_t, int64_t> Ledger::Surpluses(const v1::StreamRecord& stream) const {
  std::map<uid_t, int64_t> surpluses = {{stream.payer(), -int64_t{PublishersShare(stream)}}};
  for (const HoldKey key : SeatsOf(stream))
    surpluses[ProcessOf(key.client).uid()] -= ShareOfSeat(stream, tables().holds.at(key));
  for (const v1::BlockRecord& block : BlocksOf(tables(), stream)) {
    if (IsActive(block)) surpluses[FirstBufferOf(tables(), block).payer()] += block.count();
  }
  return surpluses;
}

bool Ledger::IsUnsettled(const v1::StreamRecord& stream) const {
  const auto spare = static_cast<int64_t>(ActiveSlots(tables(), stream) - NeededSlots(stream));
  const bool has_publisher = records_.AttachedTo(stream.name()).publisher.has_value();
  std::map<uid_t, int64_t> surpluses = Surpluses(stream);
  return std::ranges::any_of(BlocksOf(tables(), stream), [&](const v1::BlockRecord& block) {
    const uid_t payer = FirstBufferOf(tables(), block).payer();
    const bool overpaid = payer != stream.payer() && block.view() != 0 && !block.kept() &&
                          (!surpluses.contains(payer) || surpluses[payer] >= block.count());
    return overpaid || IsSpare(stream, block, spare) ||
           (block.retired() && (!has_publisher || block.epoch() != stream.epoch()));
  });
}

void Ledger::SettlePool(const std::string& name, const absl::flat_hash_set<uint64_t>& busy) {
  v1::StreamRecord stream = Revise(tables().streams.at(name));
  const auto blocks = BlocksOf(tables(), stream);
  const auto payer_of = [this](const v1::BlockRecord& block) {
    return FirstBufferOf(tables(), block).payer();
  };

  // First go those whose memory comes back at once, and of them those of whoever pays too much.
  std::map<uid_t, int64_t> surpluses = Surpluses(stream);
  std::vector<const v1::BlockRecord*> ranked;
  for (const v1::BlockRecord& block : blocks) ranked.push_back(&block);
  std::ranges::sort(ranked, std::greater(), [&](const v1::BlockRecord* block) {
    return std::tuple(!busy.contains(block->id()), surpluses[payer_of(*block)] > 0,
                      FirstBufferOf(tables(), *block).backing().sparse(), block->first_slot());
  });
  absl::flat_hash_set<uint64_t> spare_blocks;
  auto spare = static_cast<int64_t>(ActiveSlots(tables(), stream) - NeededSlots(stream));
  for (const v1::BlockRecord* block : ranked) {
    if (!IsSpare(stream, *block, spare)) continue;
    spare_blocks.insert(block->id());
    spare -= block->count();
  }
  RetireIf(stream, [&](const v1::BlockRecord& block) { return spare_blocks.contains(block.id()); });

  // Each block that a subscriber's user pays for beyond their share goes to whoever pays too
  // little.
  surpluses = Surpluses(stream);
  std::set<uid_t> present = {stream.payer()};
  for (const HoldKey key : SeatsOf(stream)) present.insert(ProcessOf(key.client).uid());
  for (const v1::BlockRecord& block : blocks) {
    const uid_t payer = payer_of(block);
    if (payer == stream.payer() || block.kept()) continue;
    if (IsActive(block) && surpluses[payer] >= block.count()) {
      const auto poorest =
          std::ranges::min_element(surpluses, {}, [](const auto& each) { return each.second; });
      const uid_t next = poorest->second < 0 ? poorest->first : stream.payer();
      surpluses[payer] -= block.count();
      surpluses[next] += block.count();
      SetPayer(block, next);
    } else if (!IsActive(block) && !present.contains(payer)) {
      SetPayer(block, stream.payer());
    }
  }

  const bool has_publisher = records_.AttachedTo(name).publisher.has_value();
  DropIf(stream, [&](const v1::BlockRecord& block) {
    return block.retired() && !busy.contains(block.id()) &&
           (!has_publisher || block.epoch() != stream.epoch());
  });
  if (!spare_blocks.empty() || stream.mappings_version() == stream.version())
    Put(std::move(stream));
}

}  // namespace tensorbroker::daemon
