// A loan's mappings for writing, when they are on dma-bufs.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_OPEN_WRITES_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_OPEN_WRITES_H_

#include <array>
#include <cstdint>
#include <mutex>

#include "absl/types/span.h"
#include "client/src/memory/mapped_buffer.h"

namespace tensorbroker::internal {

// Counts the open mappings. If one is still open at Publish, its dma-buf sync must end then, or a
// device would miss what is still in the CPU's cache. The sync is not ended a second time when the
// mapping closes. Thread-safe.
class OpenWrites {
 public:
  void Begun(size_t buffer);
  absl::Status End(absl::Span<const MappedBuffer> slot, size_t buffer);
  absl::Status EndAll(absl::Span<const MappedBuffer> slot);

 private:
  std::mutex mutex_;
  std::array<uint32_t, kMaxBuffers> counts_ = {};
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_OPEN_WRITES_H_
