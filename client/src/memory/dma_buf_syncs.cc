#include "client/src/memory/dma_buf_syncs.h"

#include <map>
#include <utility>

#include "shm/os/dma_buf.h"
#include "shm/os/per_process.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {
namespace {

struct SyncsById {
  std::mutex mutex;
  std::map<uint64_t, std::weak_ptr<PerProcess<DmaBufSyncs>>> all;
  size_t sweep_at = 0;
};

// kWrite keeps the bytes that it does not write. A stale cache line would spoil those beside the
// ones that it does, so the cache is refreshed as for reading.
uint64_t SyncDirection(bool writes) { return writes ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ; }

}  // namespace

std::shared_ptr<PerProcess<DmaBufSyncs>> DmaBufSyncs::Of(uint64_t id) {
  SyncsById& known = ProcessSingleton<SyncsById>();
  const std::lock_guard lock(known.mutex);
  if (known.all.size() > known.sweep_at) {
    std::erase_if(known.all, [](const auto& each) { return each.second.expired(); });
    known.sweep_at = 2 * known.all.size();
  }
  std::shared_ptr<PerProcess<DmaBufSyncs>> syncs = known.all[id].lock();
  if (syncs == nullptr) known.all[id] = syncs = std::make_shared<PerProcess<DmaBufSyncs>>();
  return syncs;
}

absl::Status DmaBufSyncs::Begin(int fd, MapMode mode) {
  const bool writes = mode != MapMode::kRead;
  const std::lock_guard lock(mutex_);
  if (open_ == 0) TB_RETURN_IF_ERROR(SyncDmaBuf(fd, DMA_BUF_SYNC_START | SyncDirection(writes)));
  ++open_;
  writers_ += writes ? 1 : 0;
  written_ = written_ || writes;
  return absl::OkStatus();
}

absl::Status DmaBufSyncs::End(int fd, MapMode mode) {
  const std::lock_guard lock(mutex_);
  if (open_ == 0) return absl::OkStatus();  // A forked child's parent began it.
  if (mode != MapMode::kRead && writers_ != 0) --writers_;
  return --open_ == 0 ? SyncEnd(fd) : absl::OkStatus();
}

absl::Status DmaBufSyncs::Flush(int fd) {
  const std::lock_guard lock(mutex_);
  if (!written_ || writers_ != 0) return absl::OkStatus();
  TB_RETURN_IF_ERROR(SyncEnd(fd));
  return SyncDmaBuf(fd, DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ);
}

absl::Status DmaBufSyncs::SyncEnd(int fd) {
  return SyncDmaBuf(fd, DMA_BUF_SYNC_END | SyncDirection(std::exchange(written_, false)));
}

}  // namespace tensorbroker::internal
