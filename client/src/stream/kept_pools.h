// The pools that a publisher would offer to a daemon that has lost them: its present one, and the
// earlier ones that still have frames.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_KEPT_POOLS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_KEPT_POOLS_H_

#include <cstdint>
#include <vector>

#include "client/src/stream/pool.h"

namespace tensorbroker::internal {

class KeptPools {
 public:
  // Those of `list`, less any that cannot be mapped; it fails if the daemon is lost meanwhile.
  // `source.known` is the present pool alone. With `renumbered`, our buffers have other ids now.
  absl::StatusOr<KeptPools> Next(Pool::Source source, const v1::SeatList& list,
                                 bool renumbered) const;

  enum class Part {
    kAll,
    kPresent,
    kNone,  // Asks for a new pool like the present one.
  };
  // Adds them to an adoption, and their descriptors, or -1 for one that was not kept, to `fds`.
  void Offer(Part part, v1::AdoptStreamRequest& request, std::vector<int>& fds) const;

 private:
  struct Entry {
    // May differ from pool->first_generation, since the daemon merges pools.
    uint32_t first_generation;
    uint32_t generation;
    Pool::Shared pool;
  };

  std::vector<Entry> entries_;  // Oldest first.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_KEPT_POOLS_H_
