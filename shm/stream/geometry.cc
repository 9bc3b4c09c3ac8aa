#include "shm/stream/geometry.h"

#include "absl/strings/str_format.h"

namespace tensorbroker::stream {

absl::StatusOr<Geometry> Geometry::Create(uint32_t depth, uint32_t loans, uint32_t slots) {
  if (depth == 0 || loans == 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("depth is %d and loans is %d; each must be at least 1", depth, loans));
  }
  if (slots > kMaxSlots) {
    return absl::InvalidArgumentError(
        absl::StrFormat("slots is %d; the limit is %d", slots, kMaxSlots));
  }
  if (const uint64_t needed = uint64_t{depth} + loans + 1; slots < needed) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "slots is %d and must be at least %d (depth %d + %d on loan + 1 held by a subscriber)",
        slots, needed, depth, loans));
  }
  return Geometry(depth, loans, slots);
}

absl::Status CheckMaxHeld(uint32_t max_held) {
  if (max_held >= 1 && max_held <= kMaxHeld) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("max_held is %d and must be from 1 to %d", max_held, kMaxHeld));
}

}  // namespace tensorbroker::stream
