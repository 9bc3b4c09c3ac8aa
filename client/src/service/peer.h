// One caller's channel, as a worker has it.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_PEER_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_PEER_H_

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "client/src/service/last_call.h"
#include "client/src/service/message.h"
#include "shm/os/region.h"

namespace tensorbroker::internal {

class Membership;

// It maps a block only when a message needs that. Thread-safe.
class Peer : public std::enable_shared_from_this<Peer> {
 public:
  // The worker has given a request back that it could not read yet, and takes no other for a
  // moment.
  enum class Rest { kNone, kBegun, kOthersTold };

  Peer(std::shared_ptr<Membership> membership, uint64_t id, Region board)
      : membership_(std::move(membership)), id_(id), board_(std::move(board)) {}

  uint64_t id() const { return id_; }
  Membership& membership() const { return *membership_; }
  service::CallBoard& board() const {
    return *reinterpret_cast<service::CallBoard*>(board_.data());
  }
  MessageLayouts& layouts() { return layouts_; }

  // These may call the daemon.
  absl::StatusOr<Block::Shared> RequestBlock(uint64_t block, uint32_t chunk);
  // A MessageLoan, in the caller's memory.
  absl::StatusOr<StorageRef> LendForReply(const ChunkNeeds& needs);
  // Gives null if the frame cannot be had yet.
  absl::StatusOr<std::shared_ptr<const Frame>> ClaimUpstream(const CarriedBuffer& buffer);

  // Passes a chunk from LendForReply to the caller, before its reply is announced.
  static void HandOver(const StorageRef& loan);

  // Catches up with what the daemon says of the channel.
  absl::Status Apply(const v1::ServiceTable::Channel& channel, uint64_t version);
  // Unmaps every block that no message is in.
  void Shed();
  // Whether it is likely to have the memory.
  bool CanReplyWithNoDaemon();

  LastCall last_call;
  std::atomic<bool> gone = false;  // The caller has died, or may call no more.
  std::atomic<Rest> rest = Rest::kNone;
  std::atomic<bool> starved = false;  // A reply has failed for want of the daemon.

 private:
  class ReplyLoan;

  // Makes this call for the channel, and applies its answer.
  absl::Status Update(v1::UpdateServiceRequest request);
  // The worker's seats serve every caller, so each must show that it may read what it forwards.
  absl::Status CheckItReads(uint64_t stream);
  // Gives null if the block is not in the table.
  absl::StatusOr<Block::Shared> Map(uint64_t block, v1::BlockUse use);
  // Null if no chunk is free. `existing` counts those that would do.
  absl::StatusOr<StorageRef> TakeReplyChunk(const ChunkNeeds& needs, uint32_t& existing);
  // A request to drop the large blocks for replies that are free.
  v1::UpdateServiceRequest RetireFreeBlocks();

  const std::shared_ptr<Membership> membership_;
  const uint64_t id_;
  const Region board_;
  MessageLayouts layouts_;

  LightMutex mutex_;
  std::map<uint64_t, ChannelBlock> blocks_;  // By id.
  uint64_t described_before_ = 0;            // It has been told of each block with an earlier id.
  // The newest list of the blocks' ids, and when that was made.
  std::vector<uint64_t> listed_;
  uint64_t listed_version_ = 0;
  std::map<uint64_t, Deadline> reads_;  // The streams that it may read, and until when that stands.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_PEER_H_
