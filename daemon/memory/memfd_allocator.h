#ifndef TENSORBROKER_DAEMON_MEMORY_MEMFD_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_MEMFD_ALLOCATOR_H_

#include "daemon/memory/allocator.h"

namespace tensorbroker::daemon {

inline constexpr char kSharedMemory[] = "shm";

// Sealed memfds. They are in no mounted file system, so /dev/shm's size and cleaners do not matter.
class MemfdAllocator final : public Allocator {
 public:
  absl::StatusOr<UniqueFd> Allocate(uint64_t size, const std::string& label) override;
  absl::StatusOr<UniqueFd> Export(int fd, bool writable) override;
  bool InUse(int fd) override;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_MEMFD_ALLOCATOR_H_
