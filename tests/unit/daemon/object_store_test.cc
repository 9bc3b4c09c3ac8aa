// No kernel that we can run repeats a dma-buf's inode number. So here memfds pass for dma-bufs, and
// a second opening of one stands for another dma-buf: it is another open file with the same number.

#include "daemon/state/object_store.h"

#include <linux/kcmp.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "daemon/memory/memfd_allocator.h"
#include "tests/support/status_matchers.h"

extern "C" int __wrap_fstatfs(int /*fd*/, struct statfs* system) {  // NOLINT: the linker's name.
  system->f_type = DMA_BUF_MAGIC;
  return 0;
}

namespace tensorbroker::daemon {
namespace {

using test::Must;

TEST(ObjectStoreTest, AnotherDmaBufWithTheSameInodeIsRefusedUntilTheFirstHasGone) {
  const UniqueFd first(memfd_create("test", MFD_CLOEXEC));
  const UniqueFd other = Must(ReopenMemfd(first.get(), /*writable=*/true));
  if (syscall(SYS_kcmp, getpid(), getpid(), KCMP_FILE, first.get(), first.get()) != 0) {
    GTEST_SKIP() << "this needs the system call kcmp";
  }
  FdStore fds;
  ObjectStore store(fds);
  const auto put = [&store](const UniqueFd& fd) {
    v1::ObjectRecord record;
    return store.Put(record, Must(Duplicate(fd.get())));
  };
  {
    const ObjectStore::Entry entry = Must(put(first));
    EXPECT_EQ(Must(put(first)), entry);
    EXPECT_ERROR(put(other), kFailedPrecondition, "another dma-buf has this inode number");
  }
  EXPECT_OK(put(other));
}

}  // namespace
}  // namespace tensorbroker::daemon
