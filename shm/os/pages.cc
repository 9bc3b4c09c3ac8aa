#include "shm/os/pages.h"

#include <sys/mman.h>

#include <cerrno>
#include <string>

#include "shm/format.h"
#include "shm/os/errors.h"
#include "shm/os/region.h"
#include "shm/status_macros.h"

namespace tensorbroker {
namespace {

// MREMAP_DONTUNMAP, which Debian 11's glibc lacks. Never use it on a locked mapping: the kernel
// then counts those pages against RLIMIT_MEMLOCK for good.
constexpr int kDontUnmap = 4;
constexpr int kToPlace = MREMAP_MAYMOVE | MREMAP_FIXED;

bool IsLocked(void* start, size_t size) { return msync(start, size, MS_INVALIDATE) != 0; }

}  // namespace

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

absl::StatusOr<Pages> Pages::Own(void* mapped, size_t size) {
  if (mapped == MAP_FAILED) return MappingError(size, errno);
  return Pages(mapped, size);
}

absl::StatusOr<Pages> Pages::Reserve(size_t size, size_t alignment) {
  const size_t slack = alignment > RoundToPages(1) ? alignment : 0;
  TB_ASSIGN_OR_RETURN(
      Pages pages,
      Own(mmap(nullptr, size + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size));
  if (slack == 0) return pages;
  const size_t lead = -reinterpret_cast<uintptr_t>(pages.data_) % alignment;
  if (lead > 0) munmap(pages.data_, lead);
  pages.data_ += lead;
  munmap(pages.data_ + size, slack - lead);
  return pages;
}

absl::StatusOr<Pages> Pages::Allocate(size_t size) {
  return Own(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
}

absl::StatusOr<Pages> Pages::SeedOf(int fd, bool dont_fork) {
  const size_t page = RoundToPages(1);
  TB_ASSIGN_OR_RETURN(
      Pages seed, Own(mmap(nullptr, page, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, fd, 0), page));
  if (dont_fork && madvise(seed.data_, page, MADV_DONTFORK) != 0) return SystemError("madvise");
  munlock(seed.data_, page);  // To lock a writable private mapping is to copy all of it.
  return seed;
}

absl::StatusOr<Pages> Pages::DuplicateSeed() const {
  munlock(data_, size_);  // The program may have called mlockall since.
  return Own(mremap(data_, size_, size_, MREMAP_MAYMOVE | kDontUnmap, nullptr), size_);
}

absl::Status Pages::GrowSeedAt(std::byte* place, size_t size) && {
  if (mprotect(data_, size_, PROT_READ | PROT_WRITE) != 0 ||
      mremap(data_, size_, size, kToPlace, place) == MAP_FAILED)
    return MappingError(size, errno);
  Abandon();
  return absl::OkStatus();
}

absl::Status Pages::Duplicate(std::byte* start) {
  const bool moved = !IsLocked(start, size_) &&
                     mremap(start, size_, size_, kToPlace | kDontUnmap, data_) != MAP_FAILED;
  if (moved || mremap(start, 0, size_, kToPlace, data_) != MAP_FAILED) return absl::OkStatus();
  return MappingError(size_, errno);
}

absl::Status Pages::MoveTo(std::byte* place) {
  if (mremap(data_, size_, size_, kToPlace, place) == MAP_FAILED) return MappingError(size_, errno);
  Abandon();
  return absl::OkStatus();
}

// This asks for a page that is in use already, and the kernel looks at the count before it finds
// that out.
bool MappingsAreUsedUp() {
  const uintptr_t page = RoundToPages(1);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed.
  void* const in_use = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(&page) & -page);
  void* const mapped =
      mmap(in_use, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (mapped == MAP_FAILED) return errno == ENOMEM;
  munmap(mapped, page);  // Emulators may take the address as a hint.
  return false;
}

absl::Status MappingError(uint64_t size, int number) {
  const std::string what = Sprintf("mapping %d bytes", size);
  if (number == EAGAIN) {
    return absl::ResourceExhaustedError(
        what +
        ": after mlockall every mapping is locked, and this one is over RLIMIT_MEMLOCK; "
        "raise that with ulimit -l or LimitMEMLOCK=");
  }
  if (number != ENOMEM) return SystemError(what, number);
  if (MappingsAreUsedUp()) return OutOfMappings(what);
  // ENOMEM stands for both limits, and another thread may have let a mapping go since.
  return absl::ResourceExhaustedError(
      what + ": this process ran out of address space (RLIMIT_AS) or mappings (vm.max_map_count)");
}

}  // namespace tensorbroker
