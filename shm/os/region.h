#ifndef TENSORBROKER_SHM_OS_REGION_H_
#define TENSORBROKER_SHM_OS_REGION_H_

#include <boost/interprocess/mapped_region.hpp>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"

namespace tensorbroker {

struct RegionOptions {
  bool writable = false;
  bool populate = false;  // Maps its pages at once, so that no frame faults.
  // Keeps it from a forked child, which would read frames that it has no claim on.
  bool dont_fork = false;
  size_t alignment = 0;  // A power of two, or 0. A page at least, whatever it says.
};

// A shared mapping of the start of a file. It outlives the descriptor.
class Region {
 public:
  Region() = default;

  // Fails if the file is shorter than `size`, which is not 0. It never takes the last mapping that
  // the process may have, since without that one malloc fails too.
  static absl::StatusOr<Region> Map(int fd, uint64_t size, const RegionOptions& options);

  std::byte* data() const { return static_cast<std::byte*>(region_.get_address()); }

 private:
  explicit Region(boost::interprocess::mapped_region region) : region_(std::move(region)) {}

  boost::interprocess::mapped_region region_;
};

// `bytes` in whole pages, and one page at least. `bytes` is below 2^63.
uint64_t RoundToPages(uint64_t bytes);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_REGION_H_
