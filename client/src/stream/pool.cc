#include "client/src/stream/pool.h"

#include <algorithm>
#include <map>
#include <utility>

#include "proto/layout_codec.h"
#include "shm/format.h"

namespace tensorbroker::internal {
namespace {

constexpr int kMostPoolTries = 8;

// Gives the buffers of `message` by id, and maps only those that `source.known` lacks.
absl::StatusOr<std::map<uint64_t, MappedBuffer>> MapUnknown(const Pool::Source& source,
                                                            const v1::Pool& message,
                                                            const Layout& layout) {
  std::map<uint64_t, MappedBuffer> mapped;
  for (const Pool::Shared& pool : source.known) {
    for (const MappedBuffer& buffer : pool->buffers) mapped.try_emplace(buffer.id(), buffer);
  }
  // A slot's buffers come and go together, so this lists whole slots.
  google::protobuf::RepeatedPtrField<v1::Buffer> unknown;
  for (const v1::Buffer& buffer : message.buffers()) {
    if (!mapped.contains(buffer.id())) *unknown.Add() = buffer;
  }
  TB_ASSIGN_OR_RETURN(std::vector<MappedBuffer> buffers,
                      MapBuffers(source.hold, unknown, layout,
                                 {.writable = source.writable, .populate = true, .dont_fork = true},
                                 source.keep_descriptors));
  for (const MappedBuffer& buffer : buffers) mapped.try_emplace(buffer.id(), buffer);
  return mapped;
}

}  // namespace

absl::StatusOr<Pool::Shared> Pool::Map(const Source& source, v1::Pool message) {
  const auto malformed = [] {
    return absl::DataLossError("tensorbrokerd's pool does not match its stream");
  };
  const uint32_t slots = source.geometry.slots();
  const bool packed = source.geometry.packed();
  TB_ASSIGN_OR_RETURN(Layout layout, FromStoredProto(message.layout()));
  const size_t each = layout.buffers().size();
  Pool pool{.first_generation = message.first_generation(),
            .generation = message.generation(),
            .slot_step = packed ? 0 : each,
            .slots = {message.slots().begin(), message.slots().end()},
            .layout = std::move(layout)};
  for (uint32_t slot = 0; message.slots().empty() && slot < slots; ++slot)
    pool.slots.push_back(slot);
  if (each == 0 || std::ranges::max(pool.slots) >= slots ||
      std::cmp_not_equal(message.buffers_size(), each * (packed ? 1 : pool.slots.size()))) {
    return malformed();
  }

  TB_ASSIGN_OR_RETURN(const auto mapped, MapUnknown(source, message, pool.layout));
  const auto listed = [&](size_t index) {
    return mapped.at(message.buffers(static_cast<int>(index)).id());
  };
  for (size_t index = 0; index < each * (packed ? 1 : slots); ++index)
    pool.buffers.push_back(listed(index % each));
  for (size_t index = each; std::cmp_less(index, message.buffers_size()); ++index) {
    pool.buffers[pool.slots[index / each] * each + index % each] = listed(index);
  }
  for (const BufferSpec& spec : pool.layout.buffers()) {
    const MappedBuffer& buffer = pool.buffers[pool.strides.size()];
    pool.strides.push_back(packed ? stream::PackedStride(spec.size, spec.alignment) : 0);
    if (packed && (buffer.plain() == nullptr || buffer.size() / slots < pool.strides.back()))
      return malformed();
  }
  for (uint32_t slot = 0; slot < slots; ++slot)
    pool.first_bytes.push_back(pool.buffer(slot, 0).plain() + pool.offset(slot, 0));
  pool.has_dma_bufs = std::ranges::any_of(pool.buffers, &MappedBuffer::is_dma_buf);
  pool.message = std::move(message);
  return std::make_shared<const Pool>(std::move(pool));
}

absl::StatusOr<Pool::Shared> Pool::Fetch(const Source& source, uint32_t generation) {
  Session& session = *source.hold.session;
  v1::GetPoolRequest request;
  request.set_hold(source.hold.id);
  request.set_generation(generation);
  for (int tries = 1;; ++tries) {
    TB_ASSIGN_OR_RETURN(v1::Pool message, session.Call(request, session.UsualTimes()));
    absl::StatusOr<Shared> pool = Map(source, std::move(message));
    // The daemon may have freed a slot of it meanwhile.
    if (!absl::IsNotFound(pool.status()) || tries == kMostPoolTries) return pool;
  }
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
  const size_t buffers_in_slot = strides.size();
  if (other.buffers().size() != buffers_in_slot) {
    return absl::InvalidArgumentError(Sprintf("the layout has %d buffers and a slot has %d",
                                              other.buffers().size(), buffers_in_slot));
  }
  for (size_t index = 0; index < buffers_in_slot; ++index) {
    const BufferSpec& has = layout.buffers()[index];
    const BufferSpec& wants = other.buffers()[index];
    if (wants.size > has.size) {
      return absl::InvalidArgumentError(
          Sprintf("buffers[%d].size is %d and a slot's is %d", index, wants.size, has.size));
    }
    const uint64_t least_alignment = packed() ? stream::PackedStride(1, 0) : RoundToPages(1);
    if (wants.alignment > std::max(has.alignment, least_alignment) || wants.device != has.device ||
        wants.target_flags != has.target_flags || wants.memory_flags != has.memory_flags) {
      return absl::InvalidArgumentError(Sprintf(
          "buffers[%d] asks for an alignment, device or flags that a slot does not have", index));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<MappedAttachment> MappedAttachment::Map(const HoldRef& hold,
                                                       const v1::Attachment& message, bool writable,
                                                       bool keep_descriptors) {
  TB_ASSIGN_OR_RETURN(const stream::Geometry geometry, wire::ToGeometry(message.geometry()));
  TB_ASSIGN_OR_RETURN(auto fds, hold.session->Fetch(hold.id, {message.board()}));
  TB_ASSIGN_OR_RETURN(stream::Board board, stream::Board::Map(fds[0].get(), geometry, writable));
  if (!writable) fds[0] = UniqueFd();

  const Pool::Source source{hold, geometry, writable, {}, keep_descriptors};
  absl::StatusOr<Pool::Shared> pool = Pool::Map(source, message.pool());
  // The stream may have outgrown that generation, and the daemon freed it, meanwhile.
  if (absl::IsNotFound(pool.status())) pool = Pool::Fetch(source, /*generation=*/0);
  if (!pool.ok()) return pool.status();
  return MappedAttachment{std::move(board), std::move(fds[0]), *std::move(pool)};
}

absl::Status OrphanedError(const std::string& name, const absl::Status& reason) {
  return absl::AbortedError(Sprintf(
      "stream %s is orphaned: tensorbrokerd was stopped or restarted, and has forgotten it; %s",
      name,
      reason.ok() ? "it heals when its publisher reaches a daemon"
                  : "it has not healed: " + std::string(reason.message())));
}

}  // namespace tensorbroker::internal
