#include "tests/fuzz/offered_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <utility>

#include "daemon/memory/memfd_allocator.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/must.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

constexpr size_t kMostFiles = 64;  // A request for more gets too few.

// It has no pages, so any size is free.
UniqueFd Memfd(uint64_t size, int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) {
  UniqueFd fd(memfd_create("offered", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const auto length = static_cast<off_t>(std::clamp<uint64_t>(size, 1, uint64_t{1} << 40));
  Check(ftruncate(fd.get(), length) == 0 && fcntl(fd.get(), F_ADD_SEALS, seals) == 0);
  return fd;
}

std::pair<UniqueFd, UniqueFd> SocketPair() {
  std::array<int, 2> ends{};
  Check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0);
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

std::vector<BufferSpec> BuffersOf(const v1::Layout& message) {
  const absl::StatusOr<Layout> layout = FromProto(message);
  if (!layout.ok() || layout->buffers().empty()) return {{.size = 1}};
  return {layout->buffers().begin(), layout->buffers().end()};
}

std::vector<UniqueFd> Spoiled(std::vector<UniqueFd> fds, Flaw flaw) {
  if (fds.empty()) return fds;
  UniqueFd& last = fds.back();
  if (flaw == Flaw::kRepeated) last = Must(Duplicate(fds[fds.size() / 3].get()));
  if (flaw == Flaw::kTooSmall) last = Memfd(1);
  if (flaw == Flaw::kUnsealed) last = Memfd(4096, /*seals=*/0);
  if (flaw == Flaw::kSocket) last = SocketPair().first;
  if (flaw == Flaw::kReadOnly) {
    last = daemon::ReopenMemfd(last.get(), /*writable=*/false).value_or(Memfd(1));
  }
  if (flaw == Flaw::kMissing) fds.pop_back();
  if (flaw == Flaw::kOneTooMany) fds.push_back(Memfd(4096));
  return fds;
}

std::vector<UniqueFd> ForSlots(const v1::Layout& layout, uint32_t slots, Flaw flaw) {
  const std::vector<BufferSpec> buffers = BuffersOf(layout);
  std::vector<UniqueFd> fds;
  while (fds.size() < std::min(slots * buffers.size(), kMostFiles)) {
    fds.push_back(Memfd(buffers[fds.size() % buffers.size()].size));
  }
  return Spoiled(std::move(fds), flaw);
}

}  // namespace

std::vector<UniqueFd> OfferedFiles::For(const v1::AllocateRequest& request, Flaw flaw) {
  return ForSlots(request.layout(), 1, flaw);
}

std::vector<UniqueFd> OfferedFiles::For(const v1::CreateStreamRequest& request, Flaw flaw) {
  return ForSlots(request.layout(), request.geometry().slots(), flaw);
}

std::vector<UniqueFd> OfferedFiles::For(const v1::UpdateTableRequest& request, uint32_t slots,
                                        Flaw flaw) {
  return request.has_resize() ? ForSlots(request.resize(), slots, flaw)
                              : ForSlots(request.add().layout(), 1, flaw);
}

std::vector<UniqueFd> OfferedFiles::For(const v1::AdoptStreamRequest& request, Flaw flaw) {
  const absl::StatusOr<stream::Geometry> geometry = wire::ToGeometry(request.stream().geometry());
  if (!geometry.ok()) return {};
  std::vector<UniqueFd> fds;
  fds.push_back(Memfd(stream::Board::SizeFor(*geometry)));
  for (int key = 1; key <= request.seats_size(); ++key) {
    fds.push_back(Memfd(sizeof(stream::SeatWords)));
    Must(stream::Seat::Map(fds.back().get())).words().key = key;
    auto [doorbell, ear] = SocketPair();
    fds.push_back(std::move(doorbell));
    if (flaw != Flaw::kHungUp) doorbell_ears_.push_back(std::move(ear));
  }
  for (const v1::Block& block : request.blocks()) {
    v1::Layout layout;
    const std::vector<BufferSpec> specs =
        BuffersOf(layout.ParseFromString(block.layout()) ? layout : v1::Layout());
    for (int index = 0; index < block.buffers_size(); ++index) {
      const BufferSpec& spec = specs[index % specs.size()];
      fds.push_back(Memfd(stream::BlockBytes(spec.size, spec.alignment, block.count())));
    }
  }
  return Spoiled(std::move(fds), flaw);
}

}  // namespace tensorbroker::fuzz
