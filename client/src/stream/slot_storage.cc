#include "client/src/stream/slot_storage.h"

#include <utility>

#include "client/src/memory/broker_storage.h"
#include "client/src/session/connector.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

absl::StatusOr<absl::Span<std::byte>> SlotStorage::Borrow(size_t buffer) const {
  std::byte* const start = block_->buffers[buffer].plain();
  if (start == nullptr) return Storage::Borrow(buffer);
  return absl::Span<std::byte>(FirstByteOf(buffer, start), layout_.buffers()[buffer].size);
}

absl::StatusOr<std::byte*> SlotStorage::BeginAccess(size_t buffer, MapMode mode) {
  const MappedBuffer& memory = block_->buffers[buffer];
  TB_ASSIGN_OR_RETURN(std::byte* const start, memory.BeginAccess(mode));
  if (memory.is_dma_buf() && mode != MapMode::kRead) open_writes_.Begun(buffer);
  return FirstByteOf(buffer, start);
}

absl::Status SlotStorage::EndAccessAt(std::byte* /*start*/, size_t buffer, MapMode mode) {
  if (!block_->has_dma_bufs) return absl::OkStatus();
  if (mode != MapMode::kRead) return open_writes_.End(block_->buffers, buffer);
  return mapped(buffer)->EndAccess(mode);
}

std::shared_ptr<const Draft> SlotStorage::DraftForArrays() {
  if (draft_ != nullptr || !block_->packed() || device_writes_) return draft_;
  set_fast_path(false);
  draft_ = std::make_shared<Draft>(*block_, slot_, layout_);
  if (plain_data_ != nullptr) plain_data_ = draft_->buffer(0);
  return draft_;
}

void SlotStorage::CommitDraft() {
  if (draft_ == nullptr) return;
  std::exchange(draft_, nullptr)->CopyToSlot();
  if (plain_data_ != nullptr) plain_data_ = block_->first_byte(slot_);
}

absl::Status SlotStorage::NoteDeviceWrites() {
  if (!block_->packed()) return absl::OkStatus();
  if (draft_.use_count() > 1) {
    return absl::FailedPreconditionError(
        "a GPU would not see the CPU's arrays of this small loan; drop them, or make them later");
  }
  CommitDraft();
  set_fast_path(false);
  device_writes_ = true;
  return absl::OkStatus();
}

absl::Status SlotStorage::DetachArrays() {
  CommitDraft();
  return arrays == 0 || block_->packed() ? absl::OkStatus() : stand_ins_.Replace(*block_);
}

bool SlotStorage::ForgetArrays() {
  draft_.reset();
  device_writes_ = false;
  return stand_ins_.Restore();
}

absl::Status SlotStorage::PrepareForLayout(const Layout& layout) {
  if (!unique() || draft_.use_count() > 1) {
    return absl::FailedPreconditionError(
        "a loan's layout cannot change while it has views or mappings; drop them first");
  }
  CommitDraft();
  return Annotate(block_->CheckFit(layout), "this needs a loan that is acquired with that layout");
}

absl::Status SlotStorage::LoanNotShareable() {
  return absl::FailedPreconditionError(
      "a loan cannot be shared or bound, since its slot is reused; Clone it first, or publish it "
      "and share the frame");
}

absl::StatusOr<StorageRef> SlotStorage::AllocateSibling(const Layout& layout) {
  return AllocateForCloneOfFrame(*attachment().session->connector(), layout);
}

}  // namespace tensorbroker::internal
