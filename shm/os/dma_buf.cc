#include "shm/os/dma_buf.h"

#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <linux/sync_file.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <cerrno>

#include "shm/format.h"
#include "shm/os/interruption.h"
#include "shm/status_macros.h"

namespace tensorbroker {
namespace {

absl::Status AwaitSignal(pollfd fenced, Deadline deadline) {
  while (!InterruptiblePoll({&fenced, 1}, deadline)) {
    if (deadline.passed()) {
      return absl::DeadlineExceededError("a device is still using the memory: its fence is late");
    }
    TB_RETURN_IF_ERROR(CheckInterruption());
  }
  return absl::OkStatus();
}

uint32_t FenceUsage(bool writing) { return writing ? DMA_BUF_SYNC_WRITE : DMA_BUF_SYNC_READ; }

absl::Status FenceError(std::string_view what) {
  if (errno != ENOTTY) return SystemError(what);
  return absl::UnimplementedError("a dma-buf takes and gives sync_files only from Linux 6.0");
}

}  // namespace

bool IsDmaBuf(int fd) {
  struct statfs system{};
  return fstatfs(fd, &system) == 0 && system.f_type == DMA_BUF_MAGIC;
}

absl::Status SyncDmaBuf(int fd, uint64_t flags) {
  dma_buf_sync sync{flags};
  while (ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync) != 0) {
    if (errno != EINTR && errno != EAGAIN) return SystemError("DMA_BUF_IOCTL_SYNC");
  }
  return absl::OkStatus();
}

absl::Status AwaitDmaBuf(int fd, bool writing, Deadline deadline) {
  return AwaitSignal(writing ? pollfd{fd, POLLOUT, 0} : pollfd{fd, POLLIN, 0}, deadline);
}

absl::Status AttachFence(int fd, int sync_file, bool writing) {
  SyncFileArgument fence{FenceUsage(writing), sync_file};
  if (TEMP_FAILURE_RETRY(ioctl(fd, kImportSyncFile, &fence)) != 0) {
    return FenceError("attaching a fence");
  }
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> ExtractFence(int fd, bool writing) {
  SyncFileArgument fence{FenceUsage(writing), -1};
  if (TEMP_FAILURE_RETRY(ioctl(fd, kExportSyncFile, &fence)) != 0) {
    return FenceError("exporting a fence");
  }
  return UniqueFd(fence.fd);
}

absl::Status CheckFence(int sync_file) {
  sync_file_info info{};
  if (ioctl(sync_file, SYNC_IOC_FILE_INFO, &info) == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      Sprintf("a fence must be a sync_file, and descriptor %d is not", sync_file));
}

absl::Status AwaitFence(int sync_file, Deadline deadline) {
  return AwaitSignal({sync_file, POLLIN, 0}, deadline);
}

}  // namespace tensorbroker
