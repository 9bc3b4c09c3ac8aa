#include "client/src/memory/host_mapping.h"

#include <algorithm>
#include <utility>

namespace tensorbroker::internal {
namespace {

// A mapping that a forked child does not get.
struct UnforkedRegion {
  UnforkedRegion(Region mapped, size_t size)
      : region(std::move(mapped)), hole(region.data(), size) {}

  const Region region;
  const ForkCleanup hole;
};

}  // namespace

absl::StatusOr<std::shared_ptr<std::byte>> MapOnHost(const BufferGrant& grant, int fd) {
  RegionOptions options = grant.options;
  // The kernel maps a huge page as one only if it lies whole and aligned in the mapping.
  const v1::Backing& backing = grant.message.backing();
  options.alignment = std::max<size_t>(options.alignment, backing.huge_page_size());
  const auto bytes = std::max<uint64_t>({grant.message.size(), backing.huge_page_bytes(), 1});
  TB_ASSIGN_OR_RETURN(Region region, Region::Map(fd, bytes, options));
  std::byte* const start = region.data();
  std::shared_ptr<void> owner;
  if (options.dont_fork) {
    owner = MakeUninheritable<UnforkedRegion>(std::move(region), bytes);
  } else {
    owner = std::make_shared<Region>(std::move(region));
  }
  return std::shared_ptr<std::byte>(owner, start);
}

}  // namespace tensorbroker::internal
