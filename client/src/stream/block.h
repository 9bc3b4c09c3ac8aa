// A stream's memory, mapped. A block is that of one slot, or of a run of small slots. Services have
// their messages in blocks too.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_BLOCK_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_BLOCK_H_

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/src/memory/mapped_buffer.h"
#include "shm/stream/board.h"

namespace tensorbroker::internal {

struct Block : std::enable_shared_from_this<Block> {
  using Shared = std::shared_ptr<const Block>;

  Block(const v1::Block& message, Layout of_slot, std::vector<MappedBuffer> mapped);

  bool Has(uint32_t slot) const { return slot - first_slot < count; }
  bool packed() const { return count > 1; }
  bool imported() const { return buffers.front().imported_inode() != 0; }

  // Where a slot's bytes start in one of the buffers.
  size_t offset(uint32_t slot, size_t buffer) const {
    return (slot - first_slot) * strides[buffer];
  }

  // Its first byte, if the CPU may touch that at any time, else null.
  std::byte* first_byte(uint32_t slot) const { return plain + (slot - first_slot) * stride; }

  // Maps blocks that all have `layout`.
  static absl::StatusOr<std::vector<Shared>> Map(const HoldRef& hold,
                                                 absl::Span<const v1::Block* const> messages,
                                                 const Layout& layout, bool writable,
                                                 KeepFd keep_fd);

  // Whether a frame with the layout `other` can be in a slot. The last says why not.
  static bool Fits(const Layout& of_slot, bool packed, const Layout& other);
  bool Fits(const Layout& other) const { return Fits(layout, packed(), other); }
  absl::Status CheckFit(const Layout& other) const;

  // Whether a device is still reading or writing it.
  bool IsFenced() const;
  absl::Status AddFence(int sync_file, MapMode mode, absl::Duration timeout) const;

  const uint64_t id;
  const uint32_t first_slot;
  const uint32_t count;
  std::byte* const plain;
  size_t stride = 0;    // The first of `strides`.
  const Layout layout;  // Of a frame whose header has none.
  const std::vector<MappedBuffer> buffers;
  absl::InlinedVector<size_t, 4> strides;
  const bool has_dma_bufs;
  mutable std::atomic<bool> used = false;  // The publisher has lent it; see PoolUpkeep.
  mutable std::atomic<bool> retired = false;
};

// The daemon's table of a stream's blocks, as one end has it. Not thread-safe.
class BlockTable {
 public:
  struct Entry {
    v1::Block message;
    Block::Shared mapped;  // Null if the daemon lacked its buffers from the first.
  };

  // A publisher's are `writable`. `keep_descriptors` is as in SubscribeOptions.
  BlockTable(bool writable, bool keep_descriptors)
      : writable_(writable),
        keep_fd_(writable           ? KeepFd::kToHealWith
                 : keep_descriptors ? KeepFd::kForProgram
                                    : KeepFd::kNo) {}

  // The version to ask the daemon for changes since.
  uint64_t version() const { return version_; }
  const std::map<uint64_t, Entry>& entries() const { return entries_; }  // By id.

  // After an error, it has some of the changes, and its version is as it was.
  absl::Status Update(const HoldRef& hold, const v1::Table& table);

 private:
  // They have one layout.
  absl::Status Map(const HoldRef& hold, absl::Span<const v1::Block* const> blocks);

  const bool writable_;
  const KeepFd keep_fd_;
  uint64_t version_ = 0;
  std::map<uint64_t, Entry> entries_;
  Layout last_layout_;  // Blocks share it, so that comparing their layouts is comparing pointers.
};

// Fetches and maps a board, and gives its descriptor too.
absl::StatusOr<std::pair<stream::Board, UniqueFd>> MapBoard(const HoldRef& hold,
                                                            const v1::Table::Board& board,
                                                            bool writable);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_BLOCK_H_
