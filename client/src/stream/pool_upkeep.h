// How a publisher's memory follows its use: which blocks to lend first, and which to commit, empty
// and drop. It only decides; PublisherControl asks the daemon.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_POOL_UPKEEP_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_POOL_UPKEEP_H_

#include <map>
#include <vector>

#include "client/src/stream/block.h"
#include "client/src/stream/publisher_data_path.h"

namespace tensorbroker::internal {

// The blocks of `table` that can be lent, and the order for that.
PublisherDataPath::Change SlotsToLend(const BlockTable& blocks, const v1::Table& table);

// Not thread-safe.
class PoolUpkeep {
 public:
  // How long memory must go unused before it is given back.
  static constexpr absl::Duration kColdAfter = absl::Seconds(2);

  struct Plan {
    std::vector<v1::UpdateTableRequest> requests = {};
    // When to look again. If nothing is moving that is never, or at the next loan if `unfinished`.
    Deadline next = Deadline::Never();
    bool unfinished = false;
  };

  // `blocks` is the table that is in force, and `warm_slots` the daemon's figure for it.
  Plan Look(PublisherDataPath& data_path, const BlockTable& blocks,
            absl::Span<const stream::SubscriberEntry> subscribers, size_t warm_slots, bool elastic);

  // The stream's layout needs most of a slot. It is thread-safe.
  void NoteFullSlots() { slots_filled_ = true; }

 private:
  // Sparse blocks that have been written or are the next to be.
  std::vector<uint64_t> BlocksToCommit(const SlotTable& table, const BlockTable& blocks,
                                       size_t warm_slots);
  // Those that have had no frame since the last call.
  std::vector<uint64_t> ColdBlocks(const SlotTable& table, const PoolUse& use,
                                   const BlockTable& blocks, size_t warm_slots);

  uint64_t activity_ = 0;
  Deadline quiet_at_ = Deadline::At(0);  // When that will have stayed the same for long.
  Deadline next_cooling_ = Deadline::At(0);
  size_t used_blocks_ = 0;
  std::map<uint64_t, uint64_t> cooling_;  // By block, the frame that it had at the last call.
  std::atomic<bool> slots_filled_ = true;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_POOL_UPKEEP_H_
