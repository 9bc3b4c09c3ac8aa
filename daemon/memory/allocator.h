// One kind of memory.

#ifndef TENSORBROKER_DAEMON_MEMORY_ALLOCATOR_H_
#define TENSORBROKER_DAEMON_MEMORY_ALLOCATOR_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "shm/os/region.h"
#include "shm/os/unique_fd.h"
#include "tensorbroker/v1/common.pb.h"

namespace tensorbroker::daemon {

// What to allocate.
struct Wanted {
  std::string kind;
  uint64_t size = 0;  // As Footprint gave it.
  std::string label;  // Shows in /proc.
  uint32_t gpu = 0;
  // How many bytes, from the start, may be in huge pages. This may exceed `size`, but the memory
  // grows to it only if all of it can be in huge pages.
  uint64_t huge_page_bytes = 0;
  bool sparse = false;  // Shared memory may be left with no pages; see Backing.sparse.
};

// A descriptor, and what its users must know of it.
struct Memory {
  UniqueFd fd;
  v1::Backing backing = {};
  std::shared_ptr<void> lease = nullptr;  // If there is one, it is kept with the descriptor.
};

// Thread-safe. All that it knows of a buffer is its descriptor, so buffers outlive the daemon.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // How many bytes a buffer of `size` takes once rounded up. The quota is charged this much.
  virtual absl::StatusOr<uint64_t> Footprint(const std::string& /*kind*/, uint64_t size) {
    return RoundToPages(size);
  }

  // Not 0: it is a discrete GPU's own memory, of which there is this much. It may take long.
  virtual uint64_t GpuSize(const std::string& /*kind*/) { return 0; }

  // Whether it comes out of the memory that the kernel gives to processes.
  virtual bool TakesHostMemory(const std::string& kind) { return GpuSize(kind) == 0; }

  // Makes a zeroed buffer, and commits it unless it may be sparse. It may take long.
  virtual absl::StatusOr<Memory> Allocate(const Wanted& wanted) = 0;

  // A descriptor to give to a client. Only a memfd's can be made read-only.
  virtual absl::StatusOr<UniqueFd> Export(int fd, bool /*writable*/) { return Duplicate(fd); }

  // Whether some process still has what Export gave, or a mapping of it. False if the kernel
  // cannot tell.
  virtual bool InUse(int /*fd*/) { return false; }
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_ALLOCATOR_H_
