#include "daemon/memory/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "shm/os/region.h"

namespace tensorbroker::daemon {
namespace {

// glibc names these only from 2.35 and 2.37.
constexpr int kMadvisePopulateRead = 22;
constexpr int kMadviseCollapse = 25;
constexpr int kMostTries = 3;  // For a page that is busy for a moment.

// The kernel may compact memory for each huge page. Zeroing one is far faster than this pace, so a
// buffer that falls behind it is waiting for that.
constexpr absl::Duration kHeadStart = absl::Milliseconds(20);
constexpr absl::Duration kTimeForEachMib = absl::Milliseconds(2);
// So that the other buffers of a pool do not each wait as long.
constexpr absl::Duration kRestAfterFallingBehind = absl::Seconds(1);

absl::StatusOr<uint64_t> FindSize(bool enabled) {
  if (!enabled) return absl::FailedPreconditionError("the daemon's config has huge_pages: false");
  uint64_t size = 0;
  if (!(std::ifstream("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size") >> size)) {
    return absl::UnimplementedError(
        "they need /sys, and a kernel with CONFIG_TRANSPARENT_HUGEPAGE");
  }
  // An empty range only asks whether the kernel knows the advice.
  if (madvise(nullptr, 0, kMadviseCollapse) != 0) {
    return absl::UnimplementedError("they need MADV_COLLAPSE, from Linux 6.1");
  }
  return size;
}

bool Collapse(std::byte* start, uint64_t size) {
  // The kernel leaves a range alone unless it has a page. Reading a hole makes one.
  if (madvise(start, 1, kMadvisePopulateRead) != 0) return false;
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (madvise(start, size, kMadviseCollapse) == 0) return true;
    if (errno != EAGAIN) break;
  }
  return false;
}

}  // namespace

HugePages::HugePages(bool enabled) : size_(FindSize(enabled)) {}

uint64_t HugePages::RoundUp(uint64_t bytes) const {
  const uint64_t waste = size_.ok() ? -bytes % *size_ : 0;
  return waste < bytes / 8 ? bytes + waste : bytes;
}

uint64_t HugePages::Commit(int memfd, uint64_t bytes) {
  if (!size_.ok() || bytes < *size_ || !resting_until_.load().passed()) return 0;
  const uint64_t page = *size_;
  const uint64_t whole = bytes / page * page;
  const absl::StatusOr<Region> region = Region::Map(memfd, whole, {.alignment = page});
  if (!region.ok()) return 0;

  const int64_t start = NowNanos();
  uint64_t done = 0;
  for (bool collapsed = true; collapsed && done < whole;) {
    collapsed = Collapse(region->data() + done, page);
    if (collapsed) done += page;
    if (absl::Nanoseconds(NowNanos() - start) > kHeadStart + kTimeForEachMib * (done >> 20)) {
      resting_until_ = Deadline::After(kRestAfterFallingBehind);
      break;
    }
  }
  return done;
}

}  // namespace tensorbroker::daemon
