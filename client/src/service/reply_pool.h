// The chunks that a caller's replies come in. Workers add them, and the caller gives them up.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_REPLY_POOL_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_REPLY_POOL_H_

#include <bitset>
#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/src/service/chunks.h"
#include "shm/service/boards.h"

namespace tensorbroker::internal {

// It never calls the daemon. Not thread-safe.
class ReplyPool {
 public:
  explicit ReplyPool(service::CallBoard& board) : holders_(board.reply_holders) {}

  // With an `error` the block could not be mapped, and replies in it give that.
  void Add(ChannelBlock block, absl::Status error);
  bool Has(uint64_t block) const { return entries_.contains(block); }
  // Forgets the blocks that workers have dropped. `ids` are those of the rest, rising.
  void KeepOnly(absl::Span<const uint64_t> ids);

  // The block of a chunk that a worker has sent.
  absl::StatusOr<Block::Shared> Find(uint64_t block, uint32_t chunk) const;
  // The caller has read what is in such a chunk, and holds it until Return.
  void Take(uint32_t chunk);
  void Return(const Block& block, uint32_t chunk);
  // In place of both. It ignores a chunk that does not exist.
  void Discard(uint64_t block, uint32_t chunk);
  size_t taken() const { return taken_count_; }

  // Frees what dead workers had. Every reply that they announced must have been taken first.
  void Reclaim(absl::FunctionRef<bool(uint64_t worker)> is_dead);

  // As RequestPool::Trim.
  bool Trim(bool all, std::vector<uint64_t>& drops);

 private:
  struct Entry {
    uint32_t first() const { return block.message.first_slot(); }
    uint32_t end() const { return first() + block.message.count(); }

    ChannelBlock block;
    absl::Status error;
    bool used = true;    // Since the last Trim.
    bool spent = false;  // Its one chunk must never be written again, and has not been freed.
  };

  bool CanBeSent(uint64_t block, uint32_t chunk) const;
  // Takes all of a block's chunks out of use, or none.
  bool Retire(const Entry& entry);

  std::array<service::ReplyHolder, service::kReplyChunks>& holders_;
  std::map<uint64_t, Entry> entries_;  // By id.
  std::bitset<service::kReplyChunks> taken_;
  size_t taken_count_ = 0;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_REPLY_POOL_H_
