#include "client/src/stream/slot_storage.h"

#include <utility>

#include "client/src/memory/broker_storage.h"
#include "client/src/session/connector.h"

namespace tensorbroker::internal {

FrameFormat::Shared SlotStorage::SetFormat(FrameFormat::Shared format) {
  layout_ = format == nullptr ? Layout() : format->layout;
  first_bytes_ = format == nullptr ? nullptr : format->pool->first_bytes.data();
  plain_size_ = format == nullptr ? 0 : layout_.buffers().front().size;
  set_lean(false);
  return std::exchange(format_, std::move(format));
}

absl::StatusOr<absl::Span<std::byte>> SlotStorage::Borrow(size_t buffer) const {
  std::byte* const start = pool().buffer(slot_, buffer).plain();
  if (start == nullptr) return Storage::Borrow(buffer);
  return absl::Span<std::byte>(start + pool().offset(slot_, buffer),
                               layout_.buffers()[buffer].size);
}

absl::StatusOr<std::byte*> SlotStorage::BeginAccess(size_t buffer, MapMode mode) {
  const MappedBuffer& memory = pool().buffer(slot_, buffer);
  TB_ASSIGN_OR_RETURN(std::byte* const start, memory.BeginAccess(mode));
  if (memory.is_dma_buf() && mode != MapMode::kRead) open_writes_.Begun(buffer);
  return start + pool().offset(slot_, buffer);
}

absl::Status SlotStorage::EndAccessAt(std::byte* /*start*/, size_t buffer, MapMode mode) {
  if (!pool().has_dma_bufs) return absl::OkStatus();
  if (mode != MapMode::kRead) return open_writes_.End(pool().slot(slot_), buffer);
  return mapped(buffer)->EndAccess(mode);
}

absl::StatusOr<StorageRef> SlotStorage::AllocateSibling(const Layout& layout) {
  const auto allocate = [&layout](Session& session, CallTimes times) {
    return AllocateInBroker(session, times, layout, {});
  };
  return attachment().session->connector()->Run(absl::ZeroDuration(), allocate);
}

}  // namespace tensorbroker::internal
