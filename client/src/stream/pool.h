// A stream's pool, mapped.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_POOL_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_POOL_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "client/src/mapped_buffer.h"
#include "shm/stream/board.h"

namespace tensorbroker::internal {

// One generation. Immutable.
struct Pool {
  static absl::StatusOr<std::shared_ptr<const Pool>> Map(const Hold& hold, const v1::Pool& message,
                                                         uint32_t slots, bool writable);

  // Asks the daemon for a generation, and maps it read-only. NOT_FOUND if it has been freed.
  static absl::StatusOr<std::shared_ptr<const Pool>> Fetch(const Hold& hold, uint32_t generation,
                                                           uint32_t slots);

  // Whether a frame with this layout can be in a slot; the error says why not.
  absl::Status CheckFit(const Layout& other) const;

  const MappedBuffer& buffer(uint32_t slot, size_t index) const {
    return buffers[slot * buffers_in_slot + index];
  }

  absl::Span<const MappedBuffer> slot(uint32_t index) const {
    return {&buffer(index, 0), buffers_in_slot};
  }

  // Whether a device is still reading or writing the slot.
  bool IsFenced(uint32_t index) const;
  absl::Status AddFence(uint32_t index, int sync_file, MapMode mode, absl::Duration timeout) const;

  uint32_t generation;
  Layout layout;
  size_t buffers_in_slot;
  std::vector<MappedBuffer> buffers;
  bool has_dma_bufs;
};

// What a publisher and a subscriber both map on attaching.
struct MappedAttachment {
  static absl::StatusOr<MappedAttachment> Map(const Hold& hold, const v1::Attachment& message,
                                              bool writable);

  stream::Board board;
  std::shared_ptr<const Pool> pool;
};

// ABORTED, for a stream whose name is quoted already.
absl::Status OrphanedError(const std::string& name);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_POOL_H_
