#include "client/src/stream/pool.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/layout_codec.h"

namespace tensorbroker::internal {
namespace {

constexpr int kMostPoolTries = 8;

}  // namespace

absl::StatusOr<std::shared_ptr<const Pool>> Pool::Map(const Hold& hold, const v1::Pool& message,
                                                      uint32_t slots, bool writable) {
  TB_ASSIGN_OR_RETURN(Layout layout, FromProto(message.layout()));
  const size_t each = layout.buffers().size();
  if (std::cmp_not_equal(message.buffers_size(), each * slots)) {
    return absl::DataLossError("tensorbrokerd's pool has the wrong number of buffers");
  }
  TB_ASSIGN_OR_RETURN(std::vector<MappedBuffer> buffers,
                      MapBuffers(hold, message.buffers(), layout,
                                 {.writable = writable, .populate = true, .dont_fork = true}));
  const bool has_dma_bufs = std::ranges::any_of(buffers, &MappedBuffer::is_dma_buf);
  return std::make_shared<const Pool>(
      Pool{message.generation(), std::move(layout), each, std::move(buffers), has_dma_bufs});
}

bool Pool::IsFenced(uint32_t index) const {
  return std::ranges::any_of(slot(index), [](const MappedBuffer& each) {
    return !each.AwaitFences(MapMode::kWrite, Deadline::At(0)).ok();
  });
}

absl::Status Pool::AddFence(uint32_t index, int sync_file, MapMode mode,
                            absl::Duration timeout) const {
  const Deadline deadline = Deadline::After(timeout);
  for (const MappedBuffer& each : slot(index)) {
    TB_RETURN_IF_ERROR(each.AddFence(sync_file, mode, deadline));
  }
  return absl::OkStatus();
}

absl::Status Pool::CheckFit(const Layout& other) const {
  if (other.buffers().size() != buffers_in_slot) {
    return absl::InvalidArgumentError(absl::StrFormat("the layout has %d buffers and a slot has %d",
                                                      other.buffers().size(), buffers_in_slot));
  }
  for (size_t index = 0; index < buffers_in_slot; ++index) {
    const BufferSpec& has = layout.buffers()[index];
    const BufferSpec& wants = other.buffers()[index];
    if (wants.size > has.size) {
      return absl::InvalidArgumentError(absl::StrFormat("buffers[%d].size is %d and a slot's is %d",
                                                        index, wants.size, has.size));
    }
    if (wants.alignment > std::max(has.alignment, RoundToPages(1)) || wants.device != has.device ||
        wants.target_flags != has.target_flags || wants.memory_flags != has.memory_flags) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "buffers[%d] asks for an alignment, device or flags that a slot does not have", index));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<MappedAttachment> MappedAttachment::Map(const Hold& hold,
                                                       const v1::Attachment& message,
                                                       bool writable) {
  TB_ASSIGN_OR_RETURN(const stream::Geometry geometry, wire::ToGeometry(message.geometry()));
  TB_ASSIGN_OR_RETURN(const auto fds, hold.session().Fetch(hold.id(), {message.board()}));
  TB_ASSIGN_OR_RETURN(stream::Board board, stream::Board::Map(fds[0].get(), geometry, writable));
  absl::StatusOr<std::shared_ptr<const Pool>> pool =
      Pool::Map(hold, message.pool(), geometry.slots(), writable);
  // The publisher may have outgrown that generation, and the daemon freed it, meanwhile.
  for (int tries = 0; !writable && absl::IsNotFound(pool.status()) && tries < kMostPoolTries;
       ++tries) {
    pool = Pool::Fetch(hold, board.generation().load(), geometry.slots());
  }
  if (!pool.ok()) return pool.status();
  return MappedAttachment{std::move(board), *std::move(pool)};
}

absl::StatusOr<std::shared_ptr<const Pool>> Pool::Fetch(const Hold& hold, uint32_t generation,
                                                        uint32_t slots) {
  v1::GetPoolRequest request;
  request.set_hold(hold.id());
  request.set_generation(generation);
  TB_ASSIGN_OR_RETURN(const v1::Pool message,
                      hold.session().Call(request, hold.session().UsualTimes()));
  return Map(hold, message, slots, /*writable=*/false);
}

absl::Status OrphanedError(const std::string& name) {
  return absl::AbortedError(absl::StrFormat(
      "stream %s is orphaned: tensorbrokerd was stopped or restarted, and has forgotten it; create "
      "it or subscribe to it again",
      name));
}

}  // namespace tensorbroker::internal
