// How messages get their memory. A "chunk" holds one: it is a whole block, or one of the equal
// parts of a block of small ones. Its size is rounded up, so that similar messages can reuse it.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_CHUNKS_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_CHUNKS_H_

#include <string>
#include <vector>

#include "client/src/stream/block.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::internal {

using MemoryKinds = std::vector<std::string>;
using NewBlock = v1::UpdateServiceRequest::NewBlock;

// A block that no message has been in for this long is freed, at the next look.
inline constexpr absl::Duration kChunkIdleTime = absl::Seconds(2);

// Small blocks stay however long they are idle, up to this much in each direction. So calls that
// are rare and small never wait for the daemon.
inline constexpr uint64_t kIdleBytesKept = 256 << 10;

// What a message needs of a chunk.
struct ChunkNeeds {
  // For notes that do not fit a slot.
  static absl::StatusOr<ChunkNeeds> OfAnnex(size_t bytes);

  // Whether the message fits, and wastes no more than half.
  bool MetBy(const Layout& of_chunk, uint32_t count, const MemoryKinds& kinds) const;

  // A block to add to `existing` chunks that meet these needs. If its chunks are small, it doubles
  // their number, with at most `most` more.
  NewBlock BlockToAdd(uint32_t existing, uint32_t most) const;

  Layout layout;
  const MemoryKinds* memory = nullptr;
};

// A channel's block, as the daemon describes it.
struct ChannelBlock {
  static absl::StatusOr<ChannelBlock> From(const v1::Block& message);

  absl::StatusOr<Block::Shared> Map(const HoldRef& hold, bool writable) const;
  bool Meets(const ChunkNeeds& needs) const { return needs.MetBy(layout, message.count(), memory); }
  uint64_t bytes() const { return layout.total_bytes() * message.count(); }

  v1::Block message;
  Layout layout;  // Of one chunk.
  MemoryKinds memory;
  Block::Shared mapped = nullptr;
};

// Decides which idle blocks stay, as they are offered from the oldest on.
class IdleAllowance {
 public:
  bool Keeps(const ChannelBlock& block);

 private:
  uint64_t left_ = kIdleBytesKept;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_CHUNKS_H_
