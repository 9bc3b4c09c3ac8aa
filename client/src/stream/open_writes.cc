#include "client/src/stream/open_writes.h"

namespace tensorbroker::internal {

void OpenWrites::Begun(size_t buffer) {
  const std::lock_guard lock(mutex_);
  ++counts_[buffer];
}

absl::Status OpenWrites::End(absl::Span<const MappedBuffer> slot, size_t buffer) {
  const std::lock_guard lock(mutex_);
  if (counts_[buffer] == 0) return absl::OkStatus();
  --counts_[buffer];
  return slot[buffer].EndAccess(MapMode::kWrite);
}

absl::Status OpenWrites::EndAll(absl::Span<const MappedBuffer> slot) {
  const std::lock_guard lock(mutex_);
  absl::Status status;
  for (size_t buffer = 0; buffer < slot.size(); ++buffer) {
    for (; counts_[buffer] > 0; --counts_[buffer]) {
      status.Update(slot[buffer].EndAccess(MapMode::kWrite));
    }
    status.Update(slot[buffer].FlushWrites());
  }
  return status;
}

}  // namespace tensorbroker::internal
