#include "client/src/stream/stream_request.h"

#include <algorithm>
#include <utility>

#include "client/src/convert.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/stream/board.h"

namespace tensorbroker::internal {

namespace {

constexpr uint32_t kDefaultDepth = 6;

}  // namespace

absl::StatusOr<v1::CreateStreamRequest> StreamRequest(std::string_view name,
                                                      const StreamOptions& options,
                                                      const Layout& layout) {
  v1::CreateStreamRequest request;
  request.set_name(std::string(name));
  *request.mutable_layout() = ToProto(layout);
  *request.mutable_permissions() = ToWire(options.permissions);
  if (options.pool.empty()) SetMemory(options.memory, request);

  v1::Geometry& geometry = *request.mutable_geometry();
  geometry.set_depth(options.depth != 0 ? options.depth : kDefaultDepth);
  geometry.set_loans(options.loans);
  geometry.set_allow_lossless(options.allow_lossless);
  geometry.set_metadata_bytes(options.metadata_bytes);
  geometry.set_adaptive_window(options.depth == 0 && (options.slots == 0 || !options.pool.empty()));
  geometry.set_slots(options.pool.empty() ? options.slots : options.pool.size());
  if (geometry.slots() > stream::kMaxBlocks) {
    return absl::InvalidArgumentError(
        Sprintf("slots is %d; the limit is %d", geometry.slots(), stream::kMaxBlocks));
  }
  if (geometry.slots() != 0) return request;

  const uint64_t own = uint64_t{geometry.depth()} + geometry.loans();
  const bool may_pack = layout.total_bytes() <= stream::kSmallFrameBytes &&
                        (options.memory.empty() || std::ranges::count(options.memory, "shm") != 0);
  if (own >= (may_pack ? stream::kMaxSlots : stream::kMaxBlocks)) {
    return absl::InvalidArgumentError(
        Sprintf("depth is %d and loans is %d; together they must be below %d, or below %d for "
                "frames of at most %d bytes in \"shm\" memory",
                geometry.depth(), geometry.loans(), stream::kMaxBlocks, stream::kMaxSlots,
                stream::kSmallFrameBytes));
  }
  geometry.set_elastic(true);
  geometry.set_slots(std::min<uint64_t>(own + stream::kMaxSharedRoom, stream::kMaxSlots));
  return request;
}

absl::StatusOr<std::vector<int>> DescriptorsToImport(const StreamOptions& options,
                                                     const Layout& layout) {
  std::vector<int> fds;
  for (const std::vector<int>& slot : options.pool) {
    if (slot.size() != layout.buffers().size()) {
      return absl::InvalidArgumentError(
          Sprintf("the layout has %d buffers, and pool[%d] has %d descriptors",
                  layout.buffers().size(), &slot - options.pool.data(), slot.size()));
    }
    fds.insert(fds.end(), slot.begin(), slot.end());
  }
  return fds;
}

Layout WithHeadroom(const Layout& layout, const Layout& outgrown) {
  // With headroom, each frame's header has to carry its layout.
  if (ToProto(layout).ByteSizeLong() > stream::kLayoutBytes) return layout;
  LayoutSpec spec = layout.spec();
  for (size_t index = 0; index < std::min(spec.buffers.size(), outgrown.buffers().size());
       ++index) {
    uint64_t& size = spec.buffers[index].size;
    const uint64_t has = outgrown.buffers()[index].size;
    size = size > has ? std::max(size, has + has / 2) : has;
  }
  return Layout::Create(std::move(spec)).value_or(layout);
}

}  // namespace tensorbroker::internal
