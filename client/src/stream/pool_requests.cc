#include "client/src/stream/pool_requests.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/layout_codec.h"
#include "shm/os/dma_buf.h"

namespace tensorbroker::internal {
namespace {

bool IsImportOf(const MappedBuffer& buffer, int fd) {
  struct stat file{};
  return fstat(fd, &file) == 0 && file.st_ino == buffer.imported_inode() &&
         IsDmaBuf(fd) == buffer.is_dma_buf();
}

bool IsDeviceMemory(const MappedBuffer& buffer) { return buffer.type() != FdType::kMemfd; }

}  // namespace

absl::StatusOr<std::vector<int>> DescriptorsToImport(const StreamOptions& options,
                                                     const Layout& layout) {
  std::vector<int> fds;
  for (const std::vector<int>& slot : options.pool) {
    if (slot.size() != layout.buffers().size()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the layout has %d buffers, and pool[%d] has %d descriptors",
                          layout.buffers().size(), &slot - options.pool.data(), slot.size()));
    }
    fds.insert(fds.end(), slot.begin(), slot.end());
  }
  return fds;
}

absl::StatusOr<std::shared_ptr<const Pool>> RequestPool(const Hold& hold,
                                                        v1::ReplacePoolRequest request,
                                                        uint32_t slots,
                                                        absl::Span<const int> imports) {
  request.set_hold(hold.id());
  Session& session = hold.session();
  const CallTimes times = session.UsualTimes();
  TB_ASSIGN_OR_RETURN(const v1::Pool message, session.WithOffer(imports, request, times, [&] {
    return session.Call(request, times);
  }));
  return Pool::Map(hold, message, slots, /*writable=*/true);
}

absl::Status AdoptPool(const Hold& hold, const v1::CreateStreamRequest& created,
                       absl::Span<const int> imports, MappedAttachment& mapped) {
  const Pool& pool = *mapped.pool;
  const uint32_t slots = mapped.board.geometry().slots();
  v1::ReplacePoolRequest request;
  request.set_generation(pool.generation + 1);
  *request.mutable_layout() = created.layout();
  *request.mutable_memory() = created.memory();
  if (!imports.empty()) {
    TB_ASSIGN_OR_RETURN(const Layout layout, FromProto(created.layout()));
    if (std::ranges::equal(pool.buffers, imports, IsImportOf) && pool.layout == layout) {
      return absl::OkStatus();
    }
  } else if (pool.buffers.front().imported_inode() == 0) {
    for (uint32_t slot = 0; slot < slots; ++slot) {
      if (mapped.board.loan_mark(slot).load() == pool.generation &&
          std::ranges::any_of(pool.slot(slot), IsDeviceMemory)) {
        request.add_only_slots(slot);
      }
    }
    if (request.only_slots().empty()) return absl::OkStatus();
  }
  TB_ASSIGN_OR_RETURN(mapped.pool, RequestPool(hold, std::move(request), slots, imports));
  return absl::OkStatus();
}

}  // namespace tensorbroker::internal
