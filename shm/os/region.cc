#include "shm/os/region.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "shm/format.h"
#include "shm/os/pages.h"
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
  Pages reserved;
  int flags = options.populate ? MAP_POPULATE : 0;
  if (options.alignment > RoundToPages(1)) {
    TB_ASSIGN_OR_RETURN(reserved, Pages::Reserve(RoundToPages(size), options.alignment));
    flags |= MAP_FIXED;
  }
  try {
    ipc::mapped_region region(Mappable{fd}, options.writable ? ipc::read_write : ipc::read_only, 0,
                              size, reserved.data(), flags);
    reserved.Abandon();
    if (options.dont_fork && madvise(region.get_address(), size, MADV_DONTFORK) != 0) {
      return SystemError("madvise");
    }
    if (!MappingsAreUsedUp()) return Region(std::move(region));
  } catch (const ipc::interprocess_exception& error) {
    return MappingError(size, error.get_native_error());
  }
  return OutOfMappings(Sprintf("mapping %d bytes", size));
}

}  // namespace tensorbroker
