#include "daemon/memory/memfd_allocator.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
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
  if (huge_pages_ != nullptr) {
    backing.set_huge_page_bytes(huge_pages_->Commit(fd.get(), wanted.huge_page_bytes));
    if (backing.huge_page_bytes() != 0) backing.set_huge_page_size(*huge_pages_->size());
  }
  // ftruncate alone would reserve nothing, and leave a shortage to show as SIGBUS in a client.
  const std::string what = "committing " + FormatBytes(wanted.size);
  const auto size = static_cast<off_t>(std::max(wanted.size, backing.huge_page_bytes()));
  if (ftruncate(fd.get(), size) != 0 || TEMP_FAILURE_RETRY(fallocate(fd.get(), 0, 0, size)) != 0) {
    return SystemError(what);
  }
  if (fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError("sealing a memfd");
  }
  // InUse needs a description that came from open(): memfd_create's is not counted as a writer.
  TB_ASSIGN_OR_RETURN(UniqueFd reopened, ReopenMemfd(fd.get(), /*writable=*/true));
  return Memory{std::move(reopened), std::move(backing)};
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
