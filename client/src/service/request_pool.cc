#include "client/src/service/request_pool.h"

#include <algorithm>
#include <utility>

#include "proto/layout_codec.h"
#include "shm/service/boards.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

absl::StatusOr<std::optional<RequestPool::Chunk>> RequestPool::Take(const ChunkNeeds& needs,
                                                                    bool can_wait) {
  uint32_t existing = 0;
  for (auto& [id, entry] : entries_) {
    if (entry.block.mapped->retired || !entry.block.Meets(needs)) continue;
    existing += entry.block.message.count();
    if (entry.free.empty()) continue;
    const uint32_t index = entry.free.back();
    entry.free.pop_back();
    entry.used = true;
    return Chunk{entry.block.mapped, index};
  }
  const auto wished = std::ranges::find_if(wishes_, [&](const Wish& wish) {
    return needs.MetBy(wish.chunk, wish.block.count(), wish.memory);
  });
  if (wished != wishes_.end() && !wished->refusal.ok()) {
    if (can_wait && existing != 0 && absl::IsResourceExhausted(wished->refusal))
      return std::nullopt;
    absl::Status refusal = wished->refusal;
    wishes_.erase(wished);
    return refusal;
  }
  const uint64_t bytes = needs.layout.total_bytes();
  const bool wait_helps = can_wait && (existing != 0 || bytes <= most_bytes_);
  if (wished != wishes_.end() || (wait_helps && IsFull(bytes))) return std::nullopt;
  NewBlock block = needs.BlockToAdd(existing, UINT16_MAX);
  TB_ASSIGN_OR_RETURN(Layout chunk, FromProto(block.layout()));
  wishes_.push_back({std::move(block), std::move(chunk), *needs.memory});
  return std::nullopt;
}

bool RequestPool::IsFull(uint64_t more_bytes) const {
  size_t blocks = 0;
  for (const auto& [id, entry] : entries_) {
    if (entry.idle()) continue;
    more_bytes += entry.block.bytes();
    ++blocks;
  }
  return more_bytes > most_bytes_ || blocks >= service::kCallSlots;
}

void RequestPool::Return(const Block& block, uint32_t index) {
  Entry& entry = entries_.at(block.id);
  entry.free.push_back(index);
  entry.used = true;
}

const NewBlock* RequestPool::NextWish() const {
  const auto next = std::ranges::find(wishes_, absl::OkStatus(), &Wish::refusal);
  return next == wishes_.end() ? nullptr : &next->block;
}

void RequestPool::Settle(const absl::Status& outcome) {
  const auto wish = std::ranges::find(wishes_, absl::OkStatus(), &Wish::refusal);
  wish->refusal = outcome;
  if (outcome.ok()) wishes_.erase(wish);
}

void RequestPool::Add(ChannelBlock block) {
  Entry entry{std::move(block)};
  for (uint32_t index = entry.block.message.count(); index-- > 0;) entry.free.push_back(index);
  const uint64_t id = entry.block.message.id();
  entries_.emplace(id, std::move(entry));
}

bool RequestPool::Trim(bool all, std::vector<uint64_t>& drops) {
  std::erase_if(wishes_, [](const Wish& wish) { return !wish.refusal.ok(); });
  drops.reserve(drops.size() + entries_.size());
  IdleAllowance allowance;
  bool more = false;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    const bool spent = all || entry.block.mapped->retired;
    const bool kept = !spent && allowance.Keeps(entry.block);
    const bool used = std::exchange(entry.used, false);
    const bool dropped = entry.idle() && (spent || (!kept && !used));
    more |= !dropped && !kept;
    if (dropped) drops.push_back(next->first);
    next = dropped ? entries_.erase(next) : std::next(next);
  }
  return more;
}

}  // namespace tensorbroker::internal
