#include "client/src/stream/slot_storage.h"

#include <utility>

#include "client/src/broker_storage.h"
#include "client/src/out_of_memory.h"
#include "client/src/session/connector.h"

namespace tensorbroker::internal {
void SlotStorage::SetFormat(FrameFormat::Shared format) {
  layout_ = format == nullptr ? Layout() : format->layout;
  format_ = std::move(format);
}

absl::Span<std::byte> SlotStorage::PlainBytes(size_t buffer, MapMode mode) const {
  const absl::Span<const BufferSpec> buffers = layout_.buffers();
  if (inherited() || buffer >= buffers.size() || (mode != MapMode::kRead && !writable())) {
    return {};
  }
  return {pool().plain(slot_, buffer), buffers[buffer].size};
}

absl::StatusOr<std::byte*> SlotStorage::BeginAccess(size_t buffer, MapMode mode) {
  if (inherited()) return InheritedStreamError();
  const MappedBuffer& memory = pool().buffer(slot_, buffer);
  TB_ASSIGN_OR_RETURN(std::byte* const start, memory.BeginAccess(mode));
  if (memory.is_dma_buf() && mode != MapMode::kRead) open_writes_.Begun(buffer);
  return start + pool().offset(slot_, buffer);
}

absl::Status SlotStorage::EndAccessAt(std::byte* /*start*/, size_t buffer, MapMode mode) {
  if (!pool().has_dma_bufs || inherited()) return absl::OkStatus();
  if (mode != MapMode::kRead) return open_writes_.End(pool().slot(slot_), buffer);
  return mapped(buffer)->EndAccess(mode);
}

absl::StatusOr<StorageRef> SlotStorage::AllocateSibling(const Layout& layout) {
  if (inherited()) return InheritedStreamError();
  const auto allocate = [&layout](Session& session, CallTimes times) {
    return AllocateInBroker(session, times, layout, {});
  };
  return CatchOutOfMemory(
      [&] { return attachment().session->connector()->Run(absl::ZeroDuration(), allocate); });
}

}  // namespace tensorbroker::internal
