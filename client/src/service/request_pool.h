// The chunks that a caller writes its requests in.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_REQUEST_POOL_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_REQUEST_POOL_H_

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "client/src/service/chunks.h"

namespace tensorbroker::internal {

// It says which blocks to add and to drop, and never calls the daemon itself. Not thread-safe.
class RequestPool {
 public:
  struct Chunk {
    Block::Shared block;
    uint32_t index = 0;
  };

  // A free chunk, or nothing for now. It then wishes for a block, unless the pool is full and the
  // caller `can_wait` for a chunk to come back. The error is the daemon's refusal of that wish.
  absl::StatusOr<std::optional<Chunk>> Take(const ChunkNeeds& needs, bool can_wait);
  void Return(const Block& block, uint32_t index);

  // The oldest block that has been wished for. Settle says what came of it.
  const NewBlock* NextWish() const;
  void Settle(const absl::Status& outcome);
  void Add(ChannelBlock block);
  bool Has(uint64_t block) const { return entries_.contains(block); }

  // Forgets the blocks that have been idle since the last call, or `all` that are idle now, and
  // appends their ids to `drops`. It gives whether a later call might forget more.
  bool Trim(bool all, std::vector<uint64_t>& drops);

  void set_most_bytes(uint64_t bytes) { most_bytes_ = bytes; }

 private:
  struct Entry {
    bool idle() const { return free.size() == block.message.count(); }

    ChannelBlock block;
    std::vector<uint32_t> free = {};
    bool used = true;  // Since the last Trim.
  };
  struct Wish {
    NewBlock block;
    Layout chunk;
    MemoryKinds memory;
    absl::Status refusal = {};
  };

  // Whether the blocks that are in use leave no room for one more.
  bool IsFull(uint64_t more_bytes) const;

  std::map<uint64_t, Entry> entries_;  // By id. The oldest are used first, so the rest fall idle.
  std::list<Wish> wishes_;
  uint64_t most_bytes_ = 0;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_REQUEST_POOL_H_
