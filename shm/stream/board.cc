#include "shm/stream/board.h"

#include <algorithm>
#include <utility>

#include "shm/status_macros.h"

namespace tensorbroker::stream {
namespace {

constexpr size_t kHeadOffset = kLine;

size_t WholeLines(size_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

size_t LoanMarksOffset(Geometry geometry) {
  return kHeadOffset + WholeLines(sizeof(uint64_t) * (geometry.depth() + 2));
}

size_t HeadersOffset(Geometry geometry) {
  return LoanMarksOffset(geometry) + WholeLines(sizeof(uint32_t) * geometry.slots());
}

size_t HeaderStride(Geometry geometry) {
  return geometry.packed() ? sizeof(FrameHeader) : WholeLines(sizeof(FrameHeader) + kLayoutBytes);
}

size_t LayoutNoticeOffset(Geometry geometry) {
  return HeadersOffset(geometry) + WholeLines(HeaderStride(geometry) * geometry.slots());
}

}  // namespace

size_t Board::SizeFor(Geometry geometry) {
  return LayoutNoticeOffset(geometry) + sizeof(LayoutNotice) +
         size_t{geometry.metadata_bytes()} * geometry.slots();
}

absl::StatusOr<Board> Board::Map(int fd, Geometry geometry, bool writable) {
  TB_ASSIGN_OR_RETURN(Region region,
                      Region::Map(fd, SizeFor(geometry),
                                  {.writable = writable, .populate = true, .dont_fork = true}));
  return Board(std::move(region), geometry);
}

void Board::PostLayout(std::string_view encoded) const {
  LayoutNotice& notice = *layout_notice_;
  const uint32_t changing = notice.version.fetch_or(1) | 1;
  if (encoded.size() > notice.bytes.size()) return;
  std::atomic_thread_fence(std::memory_order_release);
  notice.generation = generation().load();
  notice.size = encoded.copy(notice.bytes.data(), encoded.size());
  notice.version = changing + 1;
}

std::optional<std::string> Board::PostedLayout() const {
  const LayoutNotice& notice = *layout_notice_;
  const uint32_t version = notice.version;
  if (version == 0 || version % 2 != 0 || notice.generation != generation()) return std::nullopt;
  std::string encoded(notice.bytes.data(), std::min<size_t>(notice.size, notice.bytes.size()));
  std::atomic_thread_fence(std::memory_order_acquire);
  if (notice.version != version) return std::nullopt;
  return encoded;
}

Board::Board(Region region, Geometry geometry)
    : region_(std::move(region)),
      geometry_(geometry),
      notices_(reinterpret_cast<Notices*>(region_.data())),
      ring_(reinterpret_cast<std::atomic<uint64_t>*>(region_.data() + kHeadOffset) + 1),
      last_entry_(ring_ + geometry.depth()),
      loan_marks_(
          reinterpret_cast<std::atomic<uint32_t>*>(region_.data() + LoanMarksOffset(geometry))),
      headers_(region_.data() + HeadersOffset(geometry)),
      header_stride_(HeaderStride(geometry)),
      layout_notice_(
          reinterpret_cast<LayoutNotice*>(region_.data() + LayoutNoticeOffset(geometry))) {}

}  // namespace tensorbroker::stream
