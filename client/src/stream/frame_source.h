// Where a subscriber's frames come from: a seat, and one board of its stream.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_FRAME_SOURCE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_FRAME_SOURCE_H_

#include <atomic>
#include <bit>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/src/fork.h"
#include "client/src/memory/kept_fd.h"
#include "client/src/stream/block.h"
#include "shm/stream/reader.h"

namespace tensorbroker::internal {

// A subscriber's seat, and where its frames start. It has one seat for as long as its stream lasts.
struct Seating : stream::OwnSeat {
  uint64_t history = 0;  // As in SubscribeOptions.
  uint64_t first = 0;    // If it is not 0, it is owed every frame from this one instead.
  std::unique_ptr<KeptFd> seat_fd =
      nullptr;  // If it is to learn of its publisher's death by itself.
  const ForkCleanup close_doorbell{doorbell.get()};
  const ForkCleanup close_read_fd{doorbell_read_fd.get()};
  bool started = false;  // The subscriber's lock guards it.
};

struct FrameSource {
  using Blocks = absl::flat_hash_map<uint64_t, Block::Shared>;  // By id.

  FrameSource(uint64_t stream, uint32_t board_epoch, stream::Board board,
              std::shared_ptr<Seating> own, uint32_t backlog)
      : stream_id(stream),
        epoch(board_epoch),
        seating(std::move(own)),
        reader(std::move(board), seating, backlog),
        counted(std::bit_ceil(std::max(reader.backlog(), reader.board().geometry().depth()))),
        cached_blocks(std::bit_ceil(SlotsToCache())) {}

  // All of a fixed pool. An elastic one lends few beyond its window, and its lowest first.
  size_t SlotsToCache() const {
    const uint32_t slots = reader.board().geometry().slots();
    return slots <= stream::kMaxBlocks ? slots
                                       : std::min<size_t>(counted.size() + 32, stream::kMaxBlocks);
  }

  // With no daemon, the board never says that its publisher has died.
  stream::Presence presence() const {
    const stream::Presence said = reader.board().presence();
    return said.live() && publisher_dead.load(std::memory_order_acquire)
               ? said.Then(stream::Presence::kGone)
               : said;
  }

  const uint64_t stream_id;
  const uint32_t epoch;
  const std::shared_ptr<Seating> seating;
  const stream::Reader reader;
  std::atomic<bool> publisher_dead = false;
  // And a new daemon lacks its stream, so no more of its blocks can be mapped.
  std::atomic<bool> abandoned = false;

  // The subscriber's lock guards these.
  bool successor_asked = false;
  Blocks blocks;
  // The sequence numbers that have been counted as delivered, by their low bits.
  std::vector<uint64_t> counted;
  // By a slot's low bits, the block of its last frame, if that had plain memory and the layout that
  // the subscriber had last.
  std::vector<const Block*> cached_blocks;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_FRAME_SOURCE_H_
