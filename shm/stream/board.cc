#include "shm/stream/board.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "shm/status_macros.h"

namespace tensorbroker::stream {

namespace {

constexpr size_t kHeadOffset = kLine;
constexpr size_t kLoanMarksOffset = 2 * kLine;

uint32_t FarEntries(Geometry geometry) {
  return std::bit_ceil(std::max(geometry.depth(), kMaxBacklog) + 1);
}

size_t FarRingOffset(Geometry geometry) {
  return kLoanMarksOffset + (geometry.slots() + kLine - 1) / kLine * kLine;
}

size_t HeadersOffset(Geometry geometry) {
  return FarRingOffset(geometry) + sizeof(Board::Entry) * FarEntries(geometry);
}

}  // namespace

size_t Board::SizeFor(Geometry geometry) {
  return HeadersOffset(geometry) + (sizeof(FrameHeader) + sizeof(FrameExtras)) * geometry.slots() +
         kLayoutBytes;
}

absl::StatusOr<Board> Board::Map(int fd, Geometry geometry, bool writable, bool populate) {
  TB_ASSIGN_OR_RETURN(Region region,
                      Region::Map(fd, SizeFor(geometry),
                                  {.writable = writable, .populate = populate, .dont_fork = true}));
  return Board(std::move(region), geometry);
}

void Board::PostLayout(std::string_view encoded) const {
  const uint32_t changing = notices_->layout_version.fetch_or(1) | 1;
  std::atomic_thread_fence(std::memory_order_release);
  notices_->layout_size = encoded.copy(posted_layout(), kLayoutBytes);
  notices_->layout_version = changing + 1;
}

std::string Board::PostedLayout() const {
  const uint32_t version = notices_->layout_version;
  const std::string encoded(posted_layout(), std::min<size_t>(notices_->layout_size, kLayoutBytes));
  std::atomic_thread_fence(std::memory_order_acquire);
  return version % 2 == 0 && notices_->layout_version == version ? encoded : "";
}

bool Board::IsLocked() const {
  // POSIX has this call fail for locked memory. On Linux it does nothing else.
  return msync(region_.data(), 1, MS_INVALIDATE) != 0 && errno == EBUSY;
}

Board::Board(Region region, Geometry geometry)
    : region_(std::move(region)),
      geometry_(geometry),
      notices_(reinterpret_cast<Notices*>(region_.data())),
      near_ring_(reinterpret_cast<Entry*>(region_.data() + kHeadOffset) + 1),
      loan_marks_(reinterpret_cast<std::atomic<uint8_t>*>(region_.data() + kLoanMarksOffset)),
      far_ring_(reinterpret_cast<Entry*>(region_.data() + FarRingOffset(geometry))),
      far_mask_(FarEntries(geometry) - 1),
      headers_(reinterpret_cast<FrameHeader*>(region_.data() + HeadersOffset(geometry))) {}

}  // namespace tensorbroker::stream
