#include "shm/stream/board.h"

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

}  // namespace

size_t Board::SizeFor(Geometry geometry) {
  return HeadersOffset(geometry) + sizeof(FrameHeader) * geometry.slots();
}

absl::StatusOr<Board> Board::Map(int fd, Geometry geometry, bool writable) {
  TB_ASSIGN_OR_RETURN(Region region,
                      Region::Map(fd, SizeFor(geometry),
                                  {.writable = writable, .populate = true, .dont_fork = true}));
  return Board(std::move(region), geometry);
}

Board::Board(Region region, Geometry geometry)
    : region_(std::move(region)),
      geometry_(geometry),
      notices_(reinterpret_cast<Notices*>(region_.data())),
      ring_(reinterpret_cast<std::atomic<uint64_t>*>(region_.data() + kHeadOffset) + 1),
      loan_marks_(
          reinterpret_cast<std::atomic<uint32_t>*>(region_.data() + LoanMarksOffset(geometry))),
      headers_(reinterpret_cast<FrameHeader*>(region_.data() + HeadersOffset(geometry))) {}

}  // namespace tensorbroker::stream
