// A stream's pool, mapped.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_POOL_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_POOL_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/src/memory/mapped_buffer.h"
#include "shm/stream/board.h"

namespace tensorbroker::internal {

// One generation of a stream's pool. Immutable.
struct Pool {
  using Shared = std::shared_ptr<const Pool>;

  // What mapping needs, besides the daemon's message.
  struct Source {
    HoldRef hold;
    stream::Geometry geometry;
    bool writable;
    std::vector<Shared> known;      // Buffers that these have are not mapped again.
    bool keep_descriptors = false;  // As in SubscribeOptions.
  };

  static absl::StatusOr<Shared> Map(const Source& source, v1::Pool message);
  // Asks the daemon for a generation, or with 0 for the newest. NOT_FOUND if it has been freed.
  static absl::StatusOr<Shared> Fetch(const Source& source, uint32_t generation);

  // Whether frames that name this generation are in it.
  bool Serves(uint32_t named) const { return first_generation <= named && named <= generation; }
  // Whether a frame with this layout can be in a slot; the error says why not.
  absl::Status CheckFit(const Layout& other) const;

  const MappedBuffer& buffer(uint32_t slot, size_t index) const {
    return buffers[slot * slot_step + index];
  }
  absl::Span<const MappedBuffer> slot(uint32_t index) const {
    return {&buffer(index, 0), strides.size()};
  }
  // Where a slot's bytes start in its buffer.
  size_t offset(uint32_t slot, size_t index) const { return slot * strides[index]; }
  bool packed() const { return slot_step == 0; }
  bool imported() const { return buffers.front().imported_inode() != 0; }

  // Whether a device is still reading or writing the slot.
  bool IsFenced(uint32_t index) const;
  absl::Status AddFence(uint32_t index, int sync_file, MapMode mode, absl::Duration timeout) const;

  uint32_t first_generation;
  uint32_t generation = 0;
  bool has_dma_bufs = false;
  size_t slot_step = 0;  // Entries of `buffers` for each slot; 0 if the pool is packed.
  // Slot by slot. A slot with no buffers repeats those of the first slot that has some, so that any
  // slot number in a frame's header leads to mapped memory.
  std::vector<MappedBuffer> buffers = {};
  absl::InlinedVector<size_t, 4> strides = {};  // For each buffer of a slot; 0 unless it is packed.
  std::vector<uint32_t> slots = {};             // Those that have buffers, rising.
  // Where each slot's first buffer starts, if the CPU may touch that at any time, else null.
  std::vector<std::byte*> first_bytes = {};
  Layout layout;
  v1::Pool message = {};
};

// What a publisher and a subscriber both map on attaching.
struct MappedAttachment {
  static absl::StatusOr<MappedAttachment> Map(const HoldRef& hold, const v1::Attachment& message,
                                              bool writable, bool keep_descriptors = false);

  stream::Board board;
  UniqueFd board_fd;
  Pool::Shared pool;
};

// ABORTED, for a stream whose name is quoted already. `reason` is why it has not healed, if known.
absl::Status OrphanedError(const std::string& name, const absl::Status& reason = absl::OkStatus());

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_POOL_H_
