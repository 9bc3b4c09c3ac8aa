#include "tests/guest/devices.h"

#include <drm.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <linux/sync_file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstdarg>
#include <mutex>

#include "shm/os/dma_buf.h"

namespace tensorbroker::test {
namespace {

std::mutex syncs_mutex;
std::string syncs;
std::atomic<unsigned long> failing_request = 0;
std::atomic<int> failing_error = 0;
std::atomic<int> failed_fence = -1;

// vgem's two calls, which no installed header declares.
struct AttachArguments {
  uint32_t handle, write, fence, padding;
};
struct SignalArguments {
  uint32_t fence, flags;
};
constexpr unsigned long kVgemAttach = DRM_IOWR(DRM_COMMAND_BASE + 1, AttachArguments);
constexpr unsigned long kVgemSignal = DRM_IOW(DRM_COMMAND_BASE + 2, SignalArguments);

}  // namespace

extern "C" int ioctl(int fd, unsigned long request, ...) noexcept {  // NOLINT
  va_list arguments;
  va_start(arguments, request);
  void* const argument = va_arg(arguments, void*);
  va_end(arguments);
  if (unsigned long expected = request; failing_request.compare_exchange_strong(expected, 0)) {
    errno = failing_error;
    return -1;
  }
  if (request == DMA_BUF_IOCTL_SYNC) {
    const std::lock_guard lock(syncs_mutex);
    syncs += (static_cast<dma_buf_sync*>(argument)->flags & DMA_BUF_SYNC_END) != 0 ? ')' : '(';
  }
  const auto result = static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
  if (request == SYNC_IOC_FILE_INFO && fd == failed_fence) {
    static_cast<sync_file_info*>(argument)->status = -EIO;
  }
  return result;
}

std::string TakeSyncs() {
  const std::lock_guard lock(syncs_mutex);
  return std::exchange(syncs, "");
}

void FailNext(unsigned long request, int error) {
  failing_error = error;
  failing_request = request;
}

void Control(int fd, unsigned long request, void* argument) {
  if (TEMP_FAILURE_RETRY(ioctl(fd, request, argument)) != 0) {
    Must(SystemError("ioctl number " + std::to_string(_IOC_NR(request))));
  }
}

UniqueFd HeapBuffer(uint64_t size) {
  const UniqueFd heap(open(kSystemHeap, O_RDONLY | O_CLOEXEC));
  dma_heap_allocation_data request = {};
  request.len = size;
  request.fd_flags = O_RDWR | O_CLOEXEC;
  Control(heap.get(), DMA_HEAP_IOCTL_ALLOC, &request);
  return UniqueFd(static_cast<int>(request.fd));
}

UniqueFd SealedMemfd(uint64_t size, int seals) {
  UniqueFd fd(memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, seals) != 0) {
    Must(SystemError("making a memfd"));
  }
  return fd;
}

uint64_t InodeOf(int fd) {
  struct stat file{};
  if (fstat(fd, &file) != 0) Must(SystemError("fstat"));
  return file.st_ino;
}

Fence::Fence() : device_(open("/dev/dri/card0", O_RDWR | O_CLOEXEC)) {
  drm_mode_create_dumb buffer = {};
  buffer.height = 1;
  buffer.width = 1;
  buffer.bpp = 32;
  Control(device_.get(), DRM_IOCTL_MODE_CREATE_DUMB, &buffer);
  drm_prime_handle prime = {};
  prime.handle = buffer.handle;
  prime.flags = DRM_CLOEXEC;
  Control(device_.get(), DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime);
  const UniqueFd dma_buf(prime.fd);
  AttachArguments attach{.handle = buffer.handle, .write = 1, .fence = 0, .padding = 0};
  Control(device_.get(), kVgemAttach, &attach);
  id_ = attach.fence;
  sync_file_ = Must(ExtractFence(dma_buf.get(), /*writing=*/false));
}

void Fence::Signal() const {
  SignalArguments signal{.fence = id_, .flags = 0};
  Control(device_.get(), kVgemSignal, &signal);
}

void Fence::SignalAnError() const {
  Signal();
  failed_fence = fd();
}

Fence::~Fence() {
  if (failed_fence == fd()) failed_fence = -1;
}

}  // namespace tensorbroker::test
