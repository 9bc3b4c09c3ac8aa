// The counts that fix the size of a board and a seat. See docs/streams-protocol.md.

#ifndef TENSORBROKER_SHM_STREAM_GEOMETRY_H_
#define TENSORBROKER_SHM_STREAM_GEOMETRY_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace tensorbroker::stream {

// Rises when a board or a seat changes in any way. Only peers with equal numbers work together.
inline constexpr uint32_t kLayoutVersion = 2;

inline constexpr uint32_t kMaxSlots = 1024;
inline constexpr uint32_t kMaxPackedSlots = 65535;
inline constexpr uint32_t kMaxHeld = 256;
inline constexpr uint32_t kMaxMetadataBytes = 256 << 10;

// Words with different writers stand this far apart: cores fetch 64-byte lines in pairs.
inline constexpr size_t kLine = 128;

// Exists only if a publisher and one subscriber have room.
class Geometry {
 public:
  static absl::StatusOr<Geometry> Create(uint32_t depth, uint32_t loans, uint32_t slots,
                                         bool packed = false, uint32_t metadata_bytes = 0);

  uint32_t depth() const { return depth_; }
  uint32_t loans() const { return loans_; }
  uint32_t slots() const { return slots_; }
  // Whether all slots share their buffers, and have short headers.
  bool packed() const { return packed_; }
  uint32_t metadata_bytes() const { return metadata_bytes_; }  // For each slot.

  // Whether frame `sequence` is one of the last `depth` up to `head`.
  bool InWindow(uint64_t sequence, uint64_t head) const {
    return sequence != 0 && sequence <= head && head - sequence < depth_;
  }

  // The first frame of the window; past `head` if nothing has been published.
  uint64_t Oldest(uint64_t head) const { return head < depth_ ? 1 : head - depth_ + 1; }

 private:
  Geometry(uint32_t depth, uint32_t loans, uint32_t slots, bool packed, uint32_t metadata_bytes)
      : depth_(depth),
        loans_(loans),
        slots_(slots),
        packed_(packed),
        metadata_bytes_(metadata_bytes) {}

  uint32_t depth_;
  uint32_t loans_;
  uint32_t slots_;
  bool packed_;
  uint32_t metadata_bytes_;
};

absl::Status CheckMaxHeld(uint32_t max_held);

// How far apart a packed pool's slots are, in a buffer of which each takes `size` bytes.
uint64_t PackedStride(uint64_t size, uint64_t alignment);

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_GEOMETRY_H_
