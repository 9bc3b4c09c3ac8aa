#include "shm/stream/geometry.h"

#include <algorithm>

#include "shm/format.h"

namespace tensorbroker::stream {

absl::StatusOr<Geometry> Geometry::Create(uint32_t depth, uint32_t loans, uint32_t slots,
                                          bool packed, uint32_t metadata_bytes) {
  if (depth == 0 || loans == 0) {
    return absl::InvalidArgumentError(
        Sprintf("depth is %d and loans is %d; each must be at least 1", depth, loans));
  }
  if (const uint32_t limit = packed ? kMaxPackedSlots : kMaxSlots; slots > limit) {
    return absl::InvalidArgumentError(Sprintf("slots is %d; the limit is %d", slots, limit));
  }
  if (const uint64_t needed = uint64_t{depth} + loans + 1; slots < needed) {
    return absl::InvalidArgumentError(Sprintf(
        "slots is %d and must be at least %d (depth %d + %d on loan + 1 held by a subscriber)",
        slots, needed, depth, loans));
  }
  if (metadata_bytes > kMaxMetadataBytes) {
    return absl::InvalidArgumentError(
        Sprintf("metadata_bytes is %d; the limit is %d", metadata_bytes, kMaxMetadataBytes));
  }
  return Geometry(depth, loans, slots, packed, metadata_bytes);
}

absl::Status CheckMaxHeld(uint32_t max_held) {
  if (max_held >= 1 && max_held <= kMaxHeld) return absl::OkStatus();
  return absl::InvalidArgumentError(
      Sprintf("max_held is %d and must be from 1 to %d", max_held, kMaxHeld));
}

uint64_t PackedStride(uint64_t size, uint64_t alignment) {
  const uint64_t step = std::max<uint64_t>(alignment, 64);  // No two slots share a cache line.
  return (std::max<uint64_t>(size, 1) + step - 1) / step * step;
}

}  // namespace tensorbroker::stream
