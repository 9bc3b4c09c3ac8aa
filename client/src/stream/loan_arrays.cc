#include "client/src/stream/loan_arrays.h"

#include <algorithm>
#include <functional>
#include <string>

#include "client/src/memory/host_mapping.h"
#include "shm/format.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

Draft::Draft(const Block& block, uint32_t slot, const Layout& layout) {
  const auto alignment = [](const BufferSpec& spec) {
    return stream::PackedStride(1, spec.alignment);
  };
  size_t room = 0;
  for (const BufferSpec& spec : layout.buffers()) room += spec.size + alignment(spec);
  bytes_.reset(new std::byte[room]);
  void* next = bytes_.get();
  for (const BufferSpec& spec : layout.buffers()) {
    const size_t index = buffers_.size();
    auto* const own = static_cast<std::byte*>(std::align(alignment(spec), spec.size, next, room));
    buffers_.push_back({own, block.buffers[index].plain() + block.offset(slot, index), spec.size});
    next = std::copy_n(buffers_.back().in_slot, spec.size, own);
    room -= spec.size;
  }
}

std::byte* Draft::Locate(std::byte* address) const {
  const std::less<> before;
  for (const auto& [own, in_slot, size] : buffers_) {
    if (!before(address, in_slot) && before(address, in_slot + size))
      return own + (address - in_slot);
  }
  return address;
}

void Draft::CopyToSlot() const {
  for (const auto& [own, in_slot, size] : buffers_) std::copy_n(own, size, in_slot);
}

absl::Status StandIns::Replace(const Block& block) {
  set_aside_.reserve(block.buffers.size());
  for (const MappedBuffer& buffer : block.buffers) {
    const absl::Status replaced = Replace(buffer);
    if (replaced.ok()) continue;
    Restore();
    return absl::FailedPreconditionError(
        Sprintf("an array of the loan could change the frame after it is sent, since %s; drop its "
                "arrays first",
                std::string(replaced.message())));
  }
  return absl::OkStatus();
}

// Another thread may be reading an array, so its address is never left with no mapping.
absl::Status StandIns::Replace(const MappedBuffer& buffer) {
  TB_ASSIGN_OR_RETURN(Pages seed, buffer.kind().Seed());
  const size_t size = RoundToPages(HostBytes(buffer.grant()));
  TB_ASSIGN_OR_RETURN(Pages aside, Pages::Reserve(size, HostAlignment(buffer.grant())));
  TB_RETURN_IF_ERROR(aside.Duplicate(buffer.plain()));
  set_aside_.emplace_back(buffer.plain(), std::move(aside));
  return std::move(seed).GrowSeedAt(buffer.plain(), size);
}

bool StandIns::Restore() {
  while (!set_aside_.empty() && set_aside_.back().second.MoveTo(set_aside_.back().first).ok())
    set_aside_.pop_back();
  return set_aside_.empty();
}

}  // namespace tensorbroker::internal
