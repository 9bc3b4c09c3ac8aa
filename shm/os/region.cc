#include "shm/os/region.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_format.h"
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

// Reserves `size` bytes of address space, aligned, for MAP_FIXED to replace.
absl::StatusOr<void*> ReserveAligned(size_t size, size_t alignment) {
  void* const start =
      mmap(nullptr, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return SystemError("mmap");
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
        absl::StrFormat("cannot map %d bytes of a file that has %d", size, file.st_size));
  }
  void* address = nullptr;
  int flags = options.streaming ? MAP_POPULATE : 0;
  if (options.alignment > RoundToPages(1)) {
    TB_ASSIGN_OR_RETURN(address, ReserveAligned(RoundToPages(size), options.alignment));
    flags |= MAP_FIXED;
  }
  try {
    ipc::mapped_region region(Mappable{fd}, options.writable ? ipc::read_write : ipc::read_only, 0,
                              size, address, flags);
    if (options.streaming && madvise(region.get_address(), size, MADV_DONTFORK) != 0) {
      return SystemError("madvise");
    }
    return Region(std::move(region));
  } catch (const ipc::interprocess_exception& error) {
    if (address != nullptr) munmap(address, size);
    errno = error.get_native_error();
    return SystemError(absl::StrFormat("mapping %d bytes", size));
  }
}

}  // namespace tensorbroker
