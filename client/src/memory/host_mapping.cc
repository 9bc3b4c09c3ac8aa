#include "client/src/memory/host_mapping.h"

#include <algorithm>
#include <utility>

#include "shm/stream/geometry.h"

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

size_t HostBytes(const BufferGrant& grant) {
  return std::max<uint64_t>({grant.message.size(), grant.message.backing().huge_page_bytes(), 1});
}

size_t HostAlignment(const BufferGrant& grant) {
  return std::max<size_t>(grant.options.alignment, grant.message.backing().huge_page_size());
}

bool IsSmallSlot(const BufferGrant& grant) {
  return grant.in_pool && grant.message.size() <= stream::kSmallFrameBytes;
}

absl::StatusOr<std::shared_ptr<std::byte>> MapOnHost(const BufferGrant& grant, int fd) {
  RegionOptions options = grant.options;
  options.alignment = HostAlignment(grant);
  const size_t bytes = HostBytes(grant);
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
