#include "client/src/service/reply_pool.h"

#include <algorithm>
#include <utility>

#include "client/src/service/message.h"

namespace tensorbroker::internal {

void ReplyPool::Add(ChannelBlock block, absl::Status error) {
  const uint64_t id = block.message.id();
  entries_.emplace(id, Entry{std::move(block), std::move(error)});
}

void ReplyPool::KeepOnly(absl::Span<const uint64_t> ids) {
  std::erase_if(entries_,
                [ids](const auto& each) { return !std::ranges::binary_search(ids, each.first); });
}

bool ReplyPool::CanBeSent(uint64_t block, uint32_t chunk) const {
  const auto found = entries_.find(block);
  return found != entries_.end() && chunk >= found->second.first() && chunk < found->second.end() &&
         !taken_[chunk];
}

absl::StatusOr<Block::Shared> ReplyPool::Find(uint64_t block, uint32_t chunk) const {
  if (!CanBeSent(block, chunk)) return BadMessage("it names no chunk for replies");
  const Entry& entry = entries_.at(block);
  if (!entry.error.ok()) return entry.error;
  return entry.block.mapped;
}

void ReplyPool::Take(uint32_t chunk) {
  taken_[chunk] = true;
  ++taken_count_;
}

void ReplyPool::Discard(uint64_t block, uint32_t chunk) {
  if (!CanBeSent(block, chunk)) return;
  entries_.at(block).used = true;
  holders_[chunk].ReleaseAsCaller(block);
}

void ReplyPool::Return(const Block& block, uint32_t chunk) {
  taken_[chunk] = false;
  --taken_count_;
  const auto found = entries_.find(block.id);
  if (found == entries_.end()) return;
  found->second.used = true;
  found->second.spent = block.retired;
  if (!block.retired) holders_[chunk].ReleaseAsCaller(block.id);
}

void ReplyPool::Reclaim(absl::FunctionRef<bool(uint64_t worker)> is_dead) {
  for (auto& [id, entry] : entries_) {
    for (uint32_t chunk = entry.first(); chunk < entry.end(); ++chunk) {
      service::ReplyHolder& holder = holders_[chunk];
      if (const uint64_t worker = holder.worker(); worker == 0 || !is_dead(worker)) continue;
      // Its device may still be writing a chunk that it never sent.
      if (!taken_[chunk] && entry.block.message.count() == 1) entry.spent = true;
      if (taken_[chunk] || entry.spent) {
        holder.Send(holder.worker(), /*still_has=*/false);
      } else {
        holder.Restore(id);
      }
    }
  }
}

bool ReplyPool::Retire(const Entry& entry) {
  if (entry.spent) return holders_[entry.first()].RetireAsCaller();
  const uint64_t id = entry.block.message.id();
  uint32_t chunk = entry.first();
  while (chunk < entry.end() && holders_[chunk].Retire(id)) ++chunk;
  if (chunk == entry.end()) return true;
  while (chunk-- > entry.first()) holders_[chunk].Restore(id);
  return false;
}

bool ReplyPool::Trim(bool all, std::vector<uint64_t>& drops) {
  drops.reserve(drops.size() + entries_.size());
  IdleAllowance allowance;
  bool more = false;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    const bool unwanted = all || entry.spent || !entry.error.ok();
    const bool kept = !unwanted && allowance.Keeps(entry.block);
    const bool used = std::exchange(entry.used, false);
    const bool dropped = (unwanted || (!kept && !used)) && Retire(entry);
    more |= !dropped && !kept;
    if (dropped) drops.push_back(next->first);
    next = dropped ? entries_.erase(next) : std::next(next);
  }
  return more;
}

}  // namespace tensorbroker::internal
