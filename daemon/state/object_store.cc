#include "daemon/state/object_store.h"

#include <linux/kcmp.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <utility>

#include "shm/os/dma_buf.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {

StoreKey ObjectStore::KeyOf(const v1::ObjectRecord& record) {
  if (record.dma_buf() != 0) return {StoreKey::kDmaBuf, record.dma_buf()};
  return {StoreKey::kObject, record.id()};
}

absl::StatusOr<ObjectStore::Entry> ObjectStore::Put(v1::ObjectRecord& record, UniqueFd fd) {
  struct stat file{};
  record.set_dma_buf(IsDmaBuf(fd.get()) && fstat(fd.get(), &file) == 0 ? file.st_ino : 0);
  if (record.dma_buf() == 0) {
    TB_ASSIGN_OR_RETURN(StoredFd stored, store_.Put(KeyOf(record), std::move(fd)));
    return std::make_shared<const StoredFd>(std::move(stored));
  }
  const std::lock_guard lock(mutex_);
  if (!dma_bufs_.contains(record.dma_buf())) {
    TB_ASSIGN_OR_RETURN(dma_bufs_[record.dma_buf()].fd, store_.Put(KeyOf(record), std::move(fd)));
  } else if (syscall(SYS_kcmp, getpid(), getpid(), KCMP_FILE, fd.get(),
                     dma_bufs_.at(record.dma_buf()).fd.get()) > 0) {
    // Where inode numbers wrap round, a match alone must not give one user another's buffer.
    return absl::FailedPreconditionError(
        "another dma-buf has this inode number; allocate it again");
  }
  return Use(record.dma_buf());
}

ObjectStore::Entry ObjectStore::Take(const v1::ObjectRecord& record) {
  if (record.dma_buf() == 0) return std::make_shared<const StoredFd>(store_.Take(KeyOf(record)));
  const std::lock_guard lock(mutex_);
  if (!dma_bufs_.contains(record.dma_buf())) {
    dma_bufs_[record.dma_buf()].fd = store_.Take(KeyOf(record));
  }
  return Use(record.dma_buf());
}

ObjectStore::Entry ObjectStore::Use(uint64_t inode) {
  DmaBuf& shared = dma_bufs_.at(inode);
  ++shared.users;
  return {&shared.fd, [this, inode](const StoredFd*) {
            const std::lock_guard lock(mutex_);
            if (--dma_bufs_.at(inode).users == 0) dma_bufs_.erase(inode);
          }};
}

}  // namespace tensorbroker::daemon
