// The cache syncs of one dma-buf. All of this process's mappings share one start and one end: on
// Arm a start invalidates the cache, so a second would discard what the CPU has written since the
// first.

#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_DMA_BUF_SYNCS_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_DMA_BUF_SYNCS_H_

#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "client/src/fork.h"
#include "tensorbroker/mapping.h"

namespace tensorbroker::internal {

// Thread-safe. `fd` is any descriptor of the buffer.
class DmaBufSyncs {
 public:
  // The same for every handle on the daemon's buffer `id`.
  static std::shared_ptr<PerProcess<DmaBufSyncs>> Of(uint64_t id);

  // An end is due only if the beginning succeeded.
  absl::Status Begin(int fd, MapMode mode);
  absl::Status End(int fd, MapMode mode);

  // Ends the sync, and starts another, if writers have finished and only readers keep it open.
  absl::Status Flush(int fd);

 private:
  absl::Status SyncEnd(int fd);

  std::mutex mutex_;
  uint32_t open_ = 0;
  uint32_t writers_ = 0;
  bool written_ = false;  // Since the start.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_DMA_BUF_SYNCS_H_
