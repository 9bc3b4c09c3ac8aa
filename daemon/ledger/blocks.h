// A stream's memory, as the ledger has it: a table of blocks. A block is the memory of one slot, or
// of a run of small slots that share their buffers. The "active" blocks, which are regular and not
// retired, make up the pool.

#ifndef TENSORBROKER_DAEMON_LEDGER_BLOCKS_H_
#define TENSORBROKER_DAEMON_LEDGER_BLOCKS_H_

#include <cstdint>
#include <ranges>
#include <vector>

#include "absl/types/span.h"
#include "daemon/ledger/records.h"
#include "shm/stream/geometry.h"

namespace tensorbroker::daemon {

// Besides its active blocks, a stream has retired ones and its publisher's extra ones. Only the
// publisher's user can fill the second half of this, so no subscriber can use up what that needs.
inline constexpr size_t kMaxBlockRecords = size_t{8} * stream::kMaxBlocks;

// Objects that have been made and that no record names yet.
using NewObjects = absl::Span<const v1::ObjectRecord>;

// How the regular blocks of a layout are made.
struct PoolShape {
  uint64_t slot_bytes = 0;
  bool packed = false;  // Several slots share a block.
  bool sparse = false;  // A block gets pages only when it is needed.
  bool imported = false;
};

struct PlannedBlock {
  uint32_t first_slot = 0;
  uint32_t count = 1;
  uid_t payer = 0;  // If its budget has the room. Otherwise the caller pays.
  bool sparse = false;
  v1::BlockUse use = v1::BLOCK_REGULAR;
  NewObjects buffers = {};  // Once they are made.
};

using BlockPlan = std::vector<PlannedBlock>;

// Those of a stream or a channel, by rising id.
inline auto BlocksOf(const Tables& tables, uint64_t owner) {
  return std::ranges::subrange(tables.blocks.lower_bound({owner, 0}),
                               tables.blocks.upper_bound({owner, UINT64_MAX})) |
         std::views::values;
}
inline auto BlocksOf(const Tables& tables, const v1::StreamRecord& stream) {
  return BlocksOf(tables, stream.id());
}

inline bool IsActive(const v1::BlockRecord& block) {
  return !block.retired() && block.use() == v1::BLOCK_REGULAR;
}

absl::Span<const ObjectId> BuffersOf(const Tables& tables, const v1::BlockRecord& block);

// The record of a block's first buffer, or an empty one. It has the payer and the kind of them all.
const v1::ObjectRecord& FirstBufferOf(const Tables& tables, const v1::BlockRecord& block);

// The old ones and then the present one.
std::vector<v1::StreamRecord::Board> BoardsOf(const v1::StreamRecord& stream);

// That of the oldest board, and so of the oldest blocks, that an attachment may use.
inline uint32_t OldestEpochOf(const v1::StreamRecord& stream, const v1::HoldRecord& hold) {
  return hold.has_subscriber() ? hold.subscriber().epoch() : stream.epoch();
}

// The slots that a subscriber adds to those that a stream needs.
uint32_t ShareOf(const v1::StreamRecord& stream, uint32_t room, uint32_t backlog,
                 v1::Delivery delivery);

// Whether the board has that many slots.
absl::Status CheckSlots(const v1::StreamRecord& stream, uint64_t needed);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LEDGER_BLOCKS_H_
