// One kind of memory.

#ifndef TENSORBROKER_DAEMON_MEMORY_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_ALLOCATOR_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::daemon {

// Thread-safe. All that it knows of a buffer is its descriptor, so buffers outlive the daemon.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // Zeroed and committed. `size` is whole pages, and `label` shows in /proc. It may take long.
  virtual absl::StatusOr<UniqueFd> Allocate(uint64_t size, const std::string& label) = 0;

  // A descriptor to give to a client.
  virtual absl::StatusOr<UniqueFd> Export(int fd, bool writable) = 0;

  // Whether some process still has what Export gave, or a mapping of it. False if the kernel
  // cannot tell.
  virtual bool InUse(int fd) = 0;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_ALLOCATOR_H_
