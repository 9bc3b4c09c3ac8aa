// The counts that fix the size of a board and a seat. See docs/streams-protocol.md.

#ifndef TENSORBROKER_SHM_STREAM_GEOMETRY_H_
#define TENSORBROKER_SHM_STREAM_GEOMETRY_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace tensorbroker::stream {

// Rises when a board or a seat changes in any way. Only peers with equal numbers work together.
inline constexpr uint32_t kLayoutVersion = 2;

inline constexpr uint32_t kMaxSlots = 65535;
// Slots that have buffers of their own, as all do unless they are packed.
inline constexpr uint32_t kMaxBlocks = 1024;
// What a pool that sizes itself can add for all its subscribers.
inline constexpr uint32_t kMaxSharedRoom = 2048;
inline constexpr uint32_t kMaxHeld = 256;
inline constexpr uint32_t kMaxBacklog = 1000;
inline constexpr uint32_t kMaxMetadataBytes = 256 << 10;
// How often one frame can be forwarded. This is what ends a cycle.
inline constexpr uint32_t kMaxHops = 32;

// Frames of at most this size are "small": they share buffers, and the library may copy them.
inline constexpr uint64_t kSmallFrameBytes = 64 << 10;

// Words with different writers stand this far apart: cores fetch 64-byte lines in pairs.
inline constexpr size_t kLine = 128;

// Exists only if a board can be laid out for it.
class Geometry {
 public:
  static absl::StatusOr<Geometry> Create(uint32_t depth, uint32_t loans, uint32_t slots);

  uint32_t depth() const { return depth_; }
  uint32_t loans() const { return loans_; }
  uint32_t slots() const { return slots_; }  // On the board. Not all need have buffers.

 private:
  Geometry(uint32_t depth, uint32_t loans, uint32_t slots)
      : depth_(depth), loans_(loans), slots_(slots) {}

  uint32_t depth_;
  uint32_t loans_;
  uint32_t slots_;
};

// `room` is how many frames a subscriber can hold now. A `backlog` of 0 stands for the depth.
absl::Status CheckSeat(uint32_t room, uint32_t backlog);

// How far apart the slots of one block are, in a buffer of which each takes `size` bytes.
uint64_t PackedStride(uint64_t size, uint64_t alignment);

// The size of that buffer, in a block of `count` slots.
inline uint64_t BlockBytes(uint64_t size, uint64_t alignment, uint32_t count) {
  return count == 1 ? size : PackedStride(size, alignment) * count;
}

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_GEOMETRY_H_
