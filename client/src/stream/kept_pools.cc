#include "client/src/stream/kept_pools.h"

#include <algorithm>
#include <map>
#include <utility>

namespace tensorbroker::internal {

absl::StatusOr<KeptPools> KeptPools::Next(Pool::Source source, const v1::SeatList& list,
                                          bool renumbered) const {
  const Pool::Shared present = source.known.front();
  const auto usable = absl::MakeConstSpan(entries_).first(renumbered ? 0 : entries_.size());
  for (const Entry& entry : usable) source.known.push_back(entry.pool);

  KeptPools next;
  uint32_t first = 1;
  for (const uint32_t generation : list.kept()) {
    if (generation >= present->generation) break;
    const auto* const had = std::ranges::find(usable, generation, &Entry::generation);
    const absl::StatusOr<Pool::Shared> pool =
        had != usable.end() ? had->pool : Pool::Fetch(source, generation);
    if (pool.ok()) {
      next.entries_.push_back({first, generation, *pool});
      source.known.push_back(*pool);
    } else if (source.hold.session->lost()) {
      return pool.status();
    }
    first = generation + 1;
  }
  next.entries_.push_back({first, present->generation, present});
  return next;
}

void KeptPools::Offer(Part part, v1::AdoptStreamRequest& request, std::vector<int>& fds) const {
  std::map<uint64_t, size_t> places;  // By id.
  for (const Entry& entry :
       absl::MakeConstSpan(entries_).last(part == Part::kAll ? entries_.size() : 1)) {
    const Pool& pool = *entry.pool;
    v1::Pool& message = *request.add_pools() = pool.message;
    message.set_first_generation(entry.first_generation);
    message.set_generation(entry.generation);
    if (part == Part::kNone) message.clear_buffers();
    const size_t each = pool.strides.size();
    size_t index = 0;
    for (v1::Buffer& buffer : *message.mutable_buffers()) {
      const auto [place, is_new] = places.try_emplace(buffer.id(), places.size());
      if (is_new) fds.push_back(pool.buffer(pool.slots[index / each], index % each).kept_fd());
      buffer.set_id(place->second);
      ++index;
    }
  }
}

}  // namespace tensorbroker::internal
