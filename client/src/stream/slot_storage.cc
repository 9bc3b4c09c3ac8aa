#include "client/src/stream/slot_storage.h"

#include <utility>

#include "client/src/memory/broker_storage.h"
#include "client/src/session/connector.h"
#include "shm/text.h"

namespace tensorbroker::internal {

absl::StatusOr<absl::Span<std::byte>> SlotStorage::Borrow(size_t buffer) const {
  std::byte* const start = block_->buffers[buffer].plain();
  if (start == nullptr) return Storage::Borrow(buffer);
  return absl::Span<std::byte>(start + block_->offset(slot_, buffer),
                               layout_.buffers()[buffer].size);
}

absl::StatusOr<std::byte*> SlotStorage::BeginAccess(size_t buffer, MapMode mode) {
  const MappedBuffer& memory = block_->buffers[buffer];
  TB_ASSIGN_OR_RETURN(std::byte* const start, memory.BeginAccess(mode));
  if (memory.is_dma_buf() && mode != MapMode::kRead) open_writes_.Begun(buffer);
  return start + block_->offset(slot_, buffer);
}

absl::Status SlotStorage::EndAccessAt(std::byte* /*start*/, size_t buffer, MapMode mode) {
  if (!block_->has_dma_bufs) return absl::OkStatus();
  if (mode != MapMode::kRead) return open_writes_.End(block_->buffers, buffer);
  return mapped(buffer)->EndAccess(mode);
}

absl::Status SlotStorage::CheckNewLayout(const Layout& layout) const {
  if (!unique()) {
    return absl::FailedPreconditionError(
        "a loan's layout cannot change while it has views or mappings; drop them first");
  }
  return Annotate(block_->CheckFit(layout), "this needs a loan that is acquired with that layout");
}

absl::Status SlotStorage::LoanNotShareable() {
  return absl::FailedPreconditionError(
      "a loan cannot be shared or bound, since its slot is reused; Clone it first, or publish it "
      "and share the frame");
}

absl::StatusOr<StorageRef> SlotStorage::AllocateSibling(const Layout& layout) {
  const auto allocate = [&layout](Session& session, CallTimes times) {
    return AllocateInBroker(session, times, layout, {});
  };
  return attachment().session->connector()->Run(absl::ZeroDuration(), allocate);
}

}  // namespace tensorbroker::internal
