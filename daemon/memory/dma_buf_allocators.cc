#include "daemon/memory/dma_buf_allocators.h"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "daemon/memory/memfd_allocator.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr char kHeapDirectory[] = "/dev/dma_heap/";
constexpr char kUdmabufLimit[] = "/sys/module/udmabuf/parameters/size_limit_mb";

absl::StatusOr<UniqueFd> OpenNode(const std::string& path, int access, const std::string& cure) {
  UniqueFd node(open(path.c_str(), access | O_CLOEXEC));
  if (node.valid()) return node;
  if (errno == ENOENT) {
    return absl::FailedPreconditionError(absl::StrFormat("there is no %s; %s", path, cure));
  }
  if (errno != EACCES && errno != EPERM) return SystemError("opening " + path);
  return absl::PermissionDeniedError(
      absl::StrFormat("the daemon (uid %d) may not open %s; grant it with a udev rule, and with "
                      "DeviceAllow= in its unit",
                      geteuid(), path));
}

std::string AdviceOnHeaps() {
  std::set<std::string> heaps;
  std::error_code error;
  for (std::filesystem::directory_iterator next(kHeapDirectory, error), end; !error && next != end;
       next.increment(error)) {
    heaps.insert(next->path().filename());
  }
  if (!heaps.empty()) return "the heaps are " + absl::StrJoin(heaps, " and ");
  return "the kernel needs CONFIG_DMABUF_HEAPS, with CONFIG_DMABUF_HEAPS_SYSTEM or "
         "CONFIG_DMABUF_HEAPS_CMA";
}

Memory AsDmaBuf(UniqueFd fd, const Wanted& wanted) {
  ioctl(fd.get(), DMA_BUF_SET_NAME, wanted.label.substr(0, DMA_BUF_NAME_LEN - 1).c_str());
  Memory memory{std::move(fd)};
  memory.backing.set_type(v1::Backing::DMA_BUF);
  return memory;
}

}  // namespace

bool DmaBufAllocator::InUse(int fd) {
  // A dma-buf is one open file, and each descriptor, mapping and driver counts as a reference.
  std::ifstream info(absl::StrFormat("/proc/self/fdinfo/%d", fd));
  int references = 0;
  for (std::string word; references == 0 && info >> word;) {
    if (word == "count:") info >> references;
  }
  return references > own_references_;
}

// Only its name tells the kernel's system and CMA heaps from a vendor's, whose memory was set aside
// at boot. CMA's default area is called "reserved".
bool HeapAllocator::TakesHostMemory(const std::string& kind) {
  return absl::StrContains(kind, "system") || absl::StrContains(kind, "cma") ||
         absl::EndsWith(kind, ":reserved");
}

absl::StatusOr<Memory> HeapAllocator::Allocate(const Wanted& wanted) {
  const std::string path = kHeapDirectory + wanted.kind.substr(kHeapPrefix.size());
  TB_ASSIGN_OR_RETURN(const UniqueFd heap, OpenNode(path, O_RDONLY, AdviceOnHeaps()));
  const std::string what = absl::StrFormat("taking %s from %s", FormatBytes(wanted.size), path);
  dma_heap_allocation_data request{
      .len = wanted.size, .fd = 0, .fd_flags = O_RDWR | O_CLOEXEC, .heap_flags = 0};
  if (TEMP_FAILURE_RETRY(ioctl(heap.get(), DMA_HEAP_IOCTL_ALLOC, &request)) != 0) {
    return SystemError(what);
  }
  return AsDmaBuf(UniqueFd(static_cast<int>(request.fd)), wanted);
}

absl::StatusOr<Memory> UdmabufAllocator::Allocate(const Wanted& wanted) {
  TB_ASSIGN_OR_RETURN(const UniqueFd node,
                      OpenNode("/dev/udmabuf", O_RDWR, "the kernel needs CONFIG_UDMABUF"));
  // Past its limit the kernel says only EINVAL, and after the pages have been committed.
  if (uint64_t mib = 0; std::ifstream(kUdmabufLimit) >> mib && wanted.size > mib << 20) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("a udmabuf may have %d MiB, and this has %d bytes; raise %s", mib,
                        wanted.size, kUdmabufLimit));
  }
  TB_ASSIGN_OR_RETURN(const Memory pages, MemfdAllocator(/*huge_pages=*/nullptr).Allocate(wanted));
  udmabuf_create request{.memfd = static_cast<uint32_t>(pages.fd.get()),
                         .flags = UDMABUF_FLAGS_CLOEXEC,
                         .offset = 0,
                         .size = wanted.size};
  TB_ASSIGN_OR_RETURN(UniqueFd fd,
                      OwnFd(ioctl(node.get(), UDMABUF_CREATE, &request), "UDMABUF_CREATE"));
  return AsDmaBuf(std::move(fd), wanted);
}

}  // namespace tensorbroker::daemon
