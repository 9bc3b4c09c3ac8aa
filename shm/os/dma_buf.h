// The kernel's calls on dma-bufs and their fences.

#ifndef TENSORBROKER_SHM_OS_DMA_BUF_H_
#define TENSORBROKER_SHM_OS_DMA_BUF_H_

#include <linux/dma-buf.h>
#include <sys/ioctl.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "shm/os/clock.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker {

// Linux 6.0's two calls, which share one argument. Older systems' headers lack them, and a program
// that was built there may run on a newer kernel.
struct SyncFileArgument {
  uint32_t flags;
  int32_t fd;
};
inline constexpr unsigned long kExportSyncFile = _IOWR(DMA_BUF_BASE, 2, SyncFileArgument);
inline constexpr unsigned long kImportSyncFile = _IOW(DMA_BUF_BASE, 3, SyncFileArgument);
#ifdef DMA_BUF_IOCTL_EXPORT_SYNC_FILE
static_assert(kExportSyncFile == DMA_BUF_IOCTL_EXPORT_SYNC_FILE &&
              kImportSyncFile == DMA_BUF_IOCTL_IMPORT_SYNC_FILE);
#endif

bool IsDmaBuf(int fd);

// DMA_BUF_IOCTL_SYNC. A start blocks, with no deadline, on the fences that AwaitDmaBuf waits for.
absl::Status SyncDmaBuf(int fd, uint64_t flags);

// Waits for the fences of its writers, and before `writing` for those of its readers too.
absl::Status AwaitDmaBuf(int fd, bool writing, Deadline deadline);

// Makes a sync_file one of its fences. UNIMPLEMENTED before Linux 6.0, as is the next.
absl::Status AttachFence(int fd, int sync_file, bool writing);

// A sync_file for what AwaitDmaBuf would wait for now.
absl::StatusOr<UniqueFd> ExtractFence(int fd, bool writing);

// INVALID_ARGUMENT unless it is a sync_file.
absl::Status CheckFence(int sync_file);

absl::Status AwaitFence(int sync_file, Deadline deadline);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_DMA_BUF_H_
