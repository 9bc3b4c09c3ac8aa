#include "daemon/memory/imports.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "daemon/memory/memfd_allocator.h"
#include "proto/wire.h"
#include "shm/os/dma_buf.h"
#include "shm/os/region.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::daemon {
namespace {

absl::Status OfferLost() {
  return absl::AbortedError("the daemon does not have the descriptors to import; send them again");
}

bool OpenForWriting(int fd) { return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR; }

absl::StatusOr<UniqueFd> AdmitMemfd(int fd) {
  // Huge pages are left out: once a hole is punched, there may be none to fault in.
  const int seals = fcntl(fd, F_GET_SEALS);
  struct statfs system{};
  if (seals < 0 || fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC) {
    return absl::InvalidArgumentError(
        "it is neither a dma-buf nor a memfd of ordinary pages; Clone its bytes instead");
  }
  if ((seals & F_SEAL_SHRINK) == 0) {
    return absl::InvalidArgumentError(
        "it could shrink, and crash its readers; create it with MFD_ALLOW_SEALING, and add "
        "F_SEAL_SHRINK");
  }
  // The daemon may be able to open it for more than the client could, and must not.
  const bool writable = OpenForWriting(fd) && (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) == 0;
  absl::StatusOr<UniqueFd> reopened = ReopenMemfd(fd, writable);
  if (!absl::IsPermissionDenied(reopened.status())) return reopened;
  return absl::PermissionDeniedError(
      absl::StrFormat("its mode keeps the daemon (uid %d) from reopening it", geteuid()));
}

}  // namespace

absl::Status Offers::Add(uint64_t client, uid_t uid, const v1::Offer& offer,
                         std::vector<UniqueFd>& fds) {
  const std::lock_guard lock(mutex_);
  Pending& pending = pending_[client];
  // After a restart a packet may come twice.
  Truncate(pending, std::exchange(pending.id, offer.id()) == offer.id() ? offer.first() : 0);
  if (pending.fds.size() != offer.first()) return OfferLost();
  if (pending.fds.size() + fds.size() > wire::kMaxImports) {
    return absl::InvalidArgumentError(
        absl::StrFormat("one call may import %d descriptors", wire::kMaxImports));
  }
  for (UniqueFd& fd : fds) {
    TB_ASSIGN_OR_RETURN(Charge charge, quota_.Reserve({.uid = uid, .objects = 1}));
    pending.fds.push_back({std::move(charge), std::move(fd)});
  }
  fds.clear();
  return absl::OkStatus();
}

void Offers::Withdraw(uint64_t client) {
  const std::lock_guard lock(mutex_);
  if (auto node = pending_.extract(client)) Truncate(node.mapped(), 0);
}

void Offers::Truncate(Pending& pending, size_t count) {
  for (; pending.fds.size() > count; pending.fds.pop_back()) {
    const uid_t uid = pending.fds.back().charge->uid;
    workers_.Discard(uid, std::move(pending.fds.back()));
  }
}

absl::StatusOr<UniqueFd> Offers::Copy(const OfferedFd& which) const {
  const std::lock_guard lock(mutex_);
  const auto found = pending_.find(which.client);
  if (found == pending_.end() || found->second.id != which.offer) return OfferLost();
  const std::vector<Kept>& fds = found->second.fds;
  if (fds.size() != which.count) {
    return absl::InvalidArgumentError(
        absl::StrFormat("there must be a descriptor for each of %d buffers, and there are %d",
                        which.count, fds.size()));
  }
  return Duplicate(fds[which.index].fd.get());
}

absl::StatusOr<UniqueFd> AdmitImport(UniqueFd fd, v1::ObjectRecord& record) {
  const int flags = fcntl(fd.get(), F_GETFL);
  if ((flags & O_PATH) != 0 || ((flags & O_ACCMODE) != O_RDONLY && !OpenForWriting(fd.get()))) {
    return absl::InvalidArgumentError("it is not open for reading");
  }
  const bool dma_buf = IsDmaBuf(fd.get());
  if (!dma_buf) {
    TB_ASSIGN_OR_RETURN(fd, AdmitMemfd(fd.get()));
  }
  struct stat file{};
  if (fstat(fd.get(), &file) != 0) return SystemError("fstat");
  const auto size = static_cast<uint64_t>(file.st_size);
  const uint64_t needed = std::max<uint64_t>(record.size(), 1);
  if (size < needed || size > kMaxBufferBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it has %d bytes; the layout needs %d, and the limit is %s", size, needed,
                        FormatBytes(kMaxBufferBytes)));
  }
  record.set_size(size);
  record.set_memory(dma_buf ? "imported:dma-buf" : "imported:memfd");
  record.mutable_backing()->set_type(dma_buf ? v1::Backing::DMA_BUF : v1::Backing::MEMFD);
  record.mutable_backing()->set_imported(file.st_ino);
  return fd;
}

absl::StatusOr<UniqueFd> AdmitAdopted(UniqueFd fd, const v1::ObjectRecord& record) {
  absl::Status foreign = absl::InvalidArgumentError("no daemon of this user's made it");
  if (record.role() == v1::ObjectRecord::DOORBELL) {
    const auto option = [&fd](int name) {
      int value = 0;
      socklen_t size = sizeof value;
      return getsockopt(fd.get(), SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
    };
    if (option(SO_DOMAIN) != AF_UNIX || option(SO_TYPE) != SOCK_SEQPACKET) return foreign;
    return fd;
  }
  const bool dma_buf = record.backing().type() == v1::Backing::DMA_BUF;
  const bool sealed =
      fcntl(fd.get(), F_GET_SEALS) != -1 && (fcntl(fd.get(), F_GET_SEALS) & F_SEAL_SEAL) != 0;
  struct stat file{};
  if (!OpenForWriting(fd.get()) || !(dma_buf ? IsDmaBuf(fd.get()) : sealed) ||
      fstat(fd.get(), &file) != 0 || (!dma_buf && file.st_uid != geteuid())) {
    return foreign;
  }
  if (std::cmp_less(file.st_size, std::max(record.size(), record.backing().huge_page_bytes())) ||
      std::cmp_greater(file.st_size, 2 * RoundToPages(record.size() + 1))) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it has %d bytes, and should have %d", file.st_size, record.size()));
  }
  if (dma_buf) return fd;
  return AdmitMemfd(fd.get());
}

absl::StatusOr<UniqueFd> ExportImport(int fd, v1::Backing::Type type, bool writable) {
  if (type != v1::Backing::MEMFD) return Duplicate(fd);
  return ReopenMemfd(fd, writable && OpenForWriting(fd));
}

}  // namespace tensorbroker::daemon
