#include "shm/os/region.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "shm/format.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"

namespace tensorbroker {
namespace {

namespace ipc = boost::interprocess;

// What mapped_region needs to know of a file.
struct Mappable {
  ipc::mapping_handle_t get_mapping_handle() const {
    return ipc::ipcdetail::mapping_handle_from_file_handle(fd);
  }
  int fd;
};

// Whether vm.max_map_count is reached. This asks for a page that is in use already, and the kernel
// looks at the count before it finds that out.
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

// Reserves `size` bytes of address space, aligned, for MAP_FIXED to replace.
absl::StatusOr<void*> ReserveAligned(size_t size, size_t alignment) {
  void* const start =
      mmap(nullptr, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return MappingError(size, errno);
  const size_t lead = -reinterpret_cast<uintptr_t>(start) % alignment;
  std::byte* const aligned = static_cast<std::byte*>(start) + lead;
  if (lead > 0) munmap(start, lead);
  munmap(aligned + size, alignment - lead);
  return aligned;
}

}  // namespace

uint64_t RoundToPages(uint64_t bytes) {
  const uint64_t page = ipc::mapped_region::get_page_size();
  return std::max((bytes + page - 1) / page * page, page);
}

absl::StatusOr<Region> Region::Map(int fd, uint64_t size, const RegionOptions& options) {
  // mapped_region does not check, and a page past the end would raise SIGBUS.
  struct stat file{};
  if (fstat(fd, &file) != 0) return SystemError("fstat");
  if (static_cast<uint64_t>(file.st_size) < size) {
    return absl::DataLossError(
        Sprintf("cannot map %d bytes of a file that has %d", size, file.st_size));
  }
  void* address = nullptr;
  int flags = options.populate ? MAP_POPULATE : 0;
  if (options.alignment > RoundToPages(1)) {
    TB_ASSIGN_OR_RETURN(address, ReserveAligned(RoundToPages(size), options.alignment));
    flags |= MAP_FIXED;
  }
  try {
    ipc::mapped_region region(Mappable{fd}, options.writable ? ipc::read_write : ipc::read_only, 0,
                              size, address, flags);
    if (options.dont_fork && madvise(region.get_address(), size, MADV_DONTFORK) != 0) {
      return SystemError("madvise");
    }
    if (!MappingsAreUsedUp()) return Region(std::move(region));
  } catch (const ipc::interprocess_exception& error) {
    if (address != nullptr) munmap(address, size);
    return MappingError(size, error.get_native_error());
  }
  return OutOfMappings(Sprintf("mapping %d bytes", size));
}

}  // namespace tensorbroker
