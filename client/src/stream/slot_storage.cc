#include "client/src/stream/slot_storage.h"

#include <utility>

#include "client/src/broker_storage.h"
#include "client/src/out_of_memory.h"

namespace tensorbroker::internal {
namespace {

// A ticket or a name is no claim, so the slot would be written again under whoever redeemed it.
absl::Status NotShareable() {
  return absl::FailedPreconditionError(
      "a stream's frame or loan cannot be shared or bound, since its slot is reused; Clone it "
      "first, or have the other process subscribe and Take it by its sequence number");
}

}  // namespace

void SlotStorage::SetFormat(FrameFormat::Shared format) {
  layout_ = format == nullptr ? Layout() : format->layout;
  format_ = std::move(format);
}

absl::Span<std::byte> SlotStorage::PlainBytes(size_t buffer, MapMode mode) const {
  const absl::Span<const BufferSpec> buffers = layout_.buffers();
  if (inherited() || buffer >= buffers.size() || (mode != MapMode::kRead && !writable())) {
    return {};
  }
  return {mapped(buffer)->plain(), buffers[buffer].size};
}

absl::StatusOr<std::byte*> SlotStorage::BeginAccess(size_t buffer, MapMode mode) {
  if (inherited()) return InheritedStreamError();
  const MappedBuffer& memory = *mapped(buffer);
  absl::StatusOr<std::byte*> start = memory.BeginAccess(mode);
  if (start.ok() && memory.is_dma_buf() && mode != MapMode::kRead) open_writes_.Begun(buffer);
  return start;
}

absl::Status SlotStorage::EndAccessAt(std::byte* /*start*/, size_t buffer, MapMode mode) {
  if (!pool().has_dma_bufs || inherited()) return absl::OkStatus();
  if (mode != MapMode::kRead) return open_writes_.End(pool().slot(slot_), buffer);
  return mapped(buffer)->EndAccess(mode);
}

absl::StatusOr<StorageRef> SlotStorage::AllocateSibling(const Layout& layout) {
  if (inherited()) return InheritedStreamError();
  return CatchOutOfMemory(
      [&] { return AllocateInBroker(session(), session().UsualTimes(), layout, {}); });
}

absl::StatusOr<std::string> SlotStorage::Share(const Selection& /*selection*/, Access /*access*/,
                                               absl::Duration /*lifetime*/) {
  return NotShareable();
}

absl::StatusOr<uint64_t> SlotStorage::Bind(const Selection& /*selection*/,
                                           std::string_view /*name*/,
                                           const Permissions& /*permissions*/) {
  return NotShareable();
}

}  // namespace tensorbroker::internal
