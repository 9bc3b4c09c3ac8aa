#include "client/src/stream/pool_requests.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "client/src/convert.h"
#include "client/src/stream/frame_format.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/os/dma_buf.h"

namespace tensorbroker::internal {
namespace {

// Room for 64 subscribers that hold two frames each.
constexpr uint64_t kDefaultRoom = 128;
constexpr uint64_t kMaxPackedFrameBytes = 64 << 10;

v1::Geometry GeometryFor(const StreamOptions& options, const Layout& layout) {
  v1::Geometry geometry;
  geometry.set_depth(options.depth);
  geometry.set_loans(options.loans);
  geometry.set_allow_lossless(options.allow_lossless);
  geometry.set_metadata_bytes(options.metadata_bytes);
  geometry.set_slots(options.pool.empty() ? options.slots : options.pool.size());
  if (geometry.slots() != 0) return geometry;

  const uint64_t own = uint64_t{options.depth} + options.loans;
  const bool may_pack = layout.total_bytes() <= kMaxPackedFrameBytes &&
                        (options.memory.empty() || std::ranges::count(options.memory, "shm") != 0);
  const uint64_t slots = own + kDefaultRoom;
  if (slots > stream::kMaxSlots && may_pack) {
    geometry.set_packed(true);
  } else {
    geometry.set_elastic(true);
  }
  geometry.set_slots(
      std::min<uint64_t>(slots, geometry.packed() ? stream::kMaxPackedSlots : stream::kMaxSlots));
  return geometry;
}

// `layout` in buffers as large as those of `pool`, and half as large again where it outgrows them.
absl::StatusOr<Layout> WithHeadroom(const Layout& layout, const Pool& pool) {
  LayoutSpec spec = layout.spec();
  for (size_t index = 0; index < std::min(spec.buffers.size(), pool.strides.size()); ++index) {
    uint64_t& size = spec.buffers[index].size;
    const uint64_t has = pool.layout.buffers()[index].size;
    size = size > has ? std::max(size, has + has / 2) : has;
  }
  return Layout::Create(std::move(spec));
}

bool IsImportOf(const MappedBuffer& buffer, int fd) {
  struct stat file{};
  return fstat(fd, &file) == 0 && file.st_ino == buffer.imported_inode() &&
         IsDmaBuf(fd) == buffer.is_dma_buf();
}

bool IsDeviceMemory(const MappedBuffer& buffer) { return buffer.type() != FdType::kMemfd; }

}  // namespace

absl::StatusOr<v1::CreateStreamRequest> StreamRequest(std::string_view name,
                                                      const StreamOptions& options,
                                                      const Layout& layout) {
  v1::CreateStreamRequest request;
  request.set_name(std::string(name));
  *request.mutable_layout() = ToProto(layout);
  *request.mutable_permissions() = ToWire(options.permissions);
  if (options.pool.empty()) SetMemory(options.memory, request);
  const v1::Geometry& geometry = *request.mutable_geometry() = GeometryFor(options, layout);
  if ((geometry.elastic() || geometry.packed()) &&
      uint64_t{options.depth} + options.loans >= geometry.slots()) {
    return absl::InvalidArgumentError(Sprintf(
        "depth is %d and loans is %d; together they must be below %d, or below %d for frames of at "
        "most %d bytes in \"shm\" memory",
        options.depth, options.loans, stream::kMaxSlots, stream::kMaxPackedSlots,
        kMaxPackedFrameBytes));
  }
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

absl::StatusOr<Pool::Shared> PoolRequests::Send(const Pool::Source& source, const Layout& layout,
                                                v1::ReplacePoolRequest request,
                                                absl::Span<const int> imports) {
  Session& session = *source.hold.session;
  request.set_hold(source.hold.id);
  request.set_serial(++serial_);
  *request.mutable_layout() = ToProto(layout);
  *request.mutable_memory() = memory_;
  const CallTimes times = session.UsualTimes();
  TB_ASSIGN_OR_RETURN(v1::Pool message, session.WithOffer(imports, request, times, [&] {
    return session.Call(request, times);
  }));
  absl::StatusOr<Pool::Shared> pool = Pool::Map(source, std::move(message));
  return absl::IsNotFound(pool.status()) ? Pool::Fetch(source, /*generation=*/0) : pool;
}

absl::StatusOr<Pool::Shared> PoolRequests::TakeOver(const Pool::Source& source,
                                                    const stream::Board& board,
                                                    const Layout& layout,
                                                    absl::Span<const int> imports) {
  const Pool::Shared& pool = source.known.front();
  if (!imports.empty()) {
    if (std::ranges::equal(pool->buffers, imports, IsImportOf) && pool->layout == layout)
      return pool;
    return Send(source, layout, {}, imports);
  }
  const bool wanted_kind = std::ranges::all_of(pool->buffers, [this](const MappedBuffer& buffer) {
    return memory_.empty() || std::ranges::count(memory_, buffer.memory()) != 0;
  });
  if (pool->imported() || !wanted_kind || !FrameFormat::Encode(pool, layout).ok())
    return Replace(source, layout);

  v1::ReplacePoolRequest request;
  for (const uint32_t slot : pool->slots) {
    if (board.loan_mark(slot).load() != 0 &&
        (board.device_writes() != 0 || std::ranges::any_of(pool->slot(slot), IsDeviceMemory))) {
      request.add_only_slots(slot);
    }
  }
  if (request.only_slots().empty()) return pool;
  return pool->packed() ? Replace(source, layout) : Send(source, layout, std::move(request));
}

absl::StatusOr<Pool::Shared> PoolRequests::Replace(const Pool::Source& source,
                                                   const Layout& layout) {
  return Send(source, layout, {});
}

absl::StatusOr<Pool::Shared> PoolRequests::Import(const Pool::Source& source, const Layout& layout,
                                                  uint32_t slot, absl::Span<const int> fds,
                                                  absl::Span<const uint32_t> kept) {
  v1::ReplacePoolRequest request;
  request.mutable_import()->set_slot(slot);
  request.mutable_import()->mutable_kept()->Add(kept.begin(), kept.end());
  return Send(source, layout, std::move(request), fds);
}

absl::StatusOr<Pool::Shared> PoolRequests::Grow(const Pool::Source& source, const Layout& layout) {
  const Pool& pool = *source.known.front();
  const absl::StatusOr<Layout> roomy = WithHeadroom(layout, pool);
  // With headroom, each frame's header has to carry its layout.
  const size_t room = pool.packed() ? stream::kUserBytes / 2 : stream::kLayoutBytes;
  if (roomy.ok() && *roomy != layout && ToProto(layout).ByteSizeLong() <= room) {
    absl::StatusOr<Pool::Shared> grown = Replace(source, *roomy);
    if (!absl::IsResourceExhausted(grown.status()) && !absl::IsInvalidArgument(grown.status()))
      return grown;
  }
  return Replace(source, layout);
}

}  // namespace tensorbroker::internal
