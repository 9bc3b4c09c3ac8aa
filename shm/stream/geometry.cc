#include "shm/stream/geometry.h"

#include <algorithm>

#include "shm/format.h"

namespace tensorbroker::stream {

absl::StatusOr<Geometry> Geometry::Create(uint32_t depth, uint32_t loans, uint32_t slots) {
  if (depth == 0 || loans == 0) {
    return absl::InvalidArgumentError(
        Sprintf("depth is %d and loans is %d; each must be at least 1", depth, loans));
  }
  if (slots > kMaxSlots) {
    return absl::InvalidArgumentError(Sprintf("slots is %d; the limit is %d", slots, kMaxSlots));
  }
  if (depth >= kMaxSlots || loans >= slots) {
    return absl::InvalidArgumentError(
        Sprintf("depth %d and %d loans do not fit in %d slots", depth, loans, slots));
  }
  return Geometry(depth, loans, slots);
}

absl::Status CheckSeat(uint32_t room, uint32_t backlog) {
  if (room == 0 || room > kMaxHeld) {
    return absl::InvalidArgumentError(
        Sprintf("max_held is %d and must be from 1 to %d", room, kMaxHeld));
  }
  if (backlog <= kMaxBacklog) return absl::OkStatus();
  return absl::InvalidArgumentError(
      Sprintf("backlog is %d; the limit is %d", backlog, kMaxBacklog));
}

uint64_t PackedStride(uint64_t size, uint64_t alignment) {
  const uint64_t step = std::max<uint64_t>(alignment, 64);  // No two slots share a cache line.
  return (std::max<uint64_t>(size, 1) + step - 1) / step * step;
}

}  // namespace tensorbroker::stream
