#ifndef TENSORBROKER_DAEMON_MEMORY_MEMFD_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_MEMFD_ALLOCATOR_H_

#include "daemon/memory/allocator.h"
#include "daemon/memory/huge_pages.h"

namespace tensorbroker::daemon {

inline constexpr char kSharedMemory[] = "shm";

// A description of its own for a memfd, so that the kernel refuses writable maps of a read-only
// one, and no client shares flags with another.
absl::StatusOr<UniqueFd> ReopenMemfd(int fd, bool writable);

// Sealed memfds. They are in no mounted file system, so /dev/shm's size and cleaners do not matter.
class MemfdAllocator final : public Allocator {
 public:
  // With null, it uses small pages alone.
  explicit MemfdAllocator(HugePages* huge_pages) : huge_pages_(huge_pages) {}

  absl::StatusOr<Memory> Allocate(const Wanted& wanted) override;
  absl::StatusOr<UniqueFd> Export(int fd, bool writable) override;
  bool InUse(int fd) override;

  // Gives a sparse memfd all its pages, and updates `backing`. It keeps the bytes, even while
  // another process writes them.
  absl::Status Commit(int fd, uint64_t size, v1::Backing& backing);

 private:
  HugePages* const huge_pages_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_MEMFD_ALLOCATOR_H_
