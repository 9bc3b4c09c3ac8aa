#include "daemon/memory/memfd_allocator.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "daemon/machine.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

absl::StatusOr<UniqueFd> ReopenMemfd(int fd, bool writable) {
  // O_NONBLOCK, or a lease could hold this up for 45 s.
  const int flags = (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK;
  return OwnFd(open(absl::StrCat("/proc/self/fd/", fd).c_str(), flags), "reopening a memfd");
}

absl::StatusOr<Memory> MemfdAllocator::Allocate(const Wanted& wanted) {
  TB_ASSIGN_OR_RETURN(
      const UniqueFd fd,
      OwnFd(memfd_create(wanted.label.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  // With the default mode, 0777, any uid could reopen a read-only descriptor for writing.
  if (fchmod(fd.get(), 0600) != 0) return SystemError("fchmod");
  v1::Backing backing;
  backing.set_sparse(true);
  if (huge_pages_ != nullptr && huge_pages_->size().ok()) {
    backing.set_huge_page_size(*huge_pages_->size());
    backing.set_huge_page_bytes(wanted.huge_page_bytes / *huge_pages_->size() *
                                *huge_pages_->size());
  }
  if (backing.huge_page_bytes() == 0) backing.clear_huge_page_size();
  const auto resize = [&] {
    return ftruncate(fd.get(),
                     static_cast<off_t>(std::max(wanted.size, backing.huge_page_bytes()))) == 0
               ? absl::OkStatus()
               : SystemError("reserving " + FormatBytes(wanted.size));
  };
  TB_RETURN_IF_ERROR(resize());
  if (!wanted.sparse || IsOvercommitStrict()) {
    TB_RETURN_IF_ERROR(Commit(fd.get(), wanted.size, backing));
    TB_RETURN_IF_ERROR(resize());  // It is rounded up only for the huge pages that it has got.
  }
  if (fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError("sealing a memfd");
  }
  // InUse needs a description that came from open(): memfd_create's is not counted as a writer.
  TB_ASSIGN_OR_RETURN(UniqueFd reopened, ReopenMemfd(fd.get(), /*writable=*/true));
  return Memory{std::move(reopened), std::move(backing)};
}

absl::Status MemfdAllocator::Commit(int fd, uint64_t size, v1::Backing& backing) {
  if (backing.huge_page_bytes() != 0)
    backing.set_huge_page_bytes(huge_pages_->Commit(fd, backing.huge_page_bytes()));
  if (backing.huge_page_bytes() == 0) backing.clear_huge_page_size();
  if (TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, static_cast<off_t>(size))) != 0)
    return SystemError("committing " + FormatBytes(size));
  backing.set_sparse(false);
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> MemfdAllocator::Export(int fd, bool writable) {
  return ReopenMemfd(fd, writable);
}

bool MemfdAllocator::InUse(int fd) {
  // A write lease is refused while any other description exists, even if only as a mapping.
  if (fcntl(fd, F_SETLEASE, F_WRLCK) != 0) return errno == EAGAIN;
  fcntl(fd, F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace tensorbroker::daemon
