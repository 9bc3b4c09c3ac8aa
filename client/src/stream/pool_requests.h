// What a publisher asks the daemon for: its first pool, and another when that will not do.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_POOL_REQUESTS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_POOL_REQUESTS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/src/stream/pool.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

// With the kind of pool that suits the options.
absl::StatusOr<v1::CreateStreamRequest> StreamRequest(std::string_view name,
                                                      const StreamOptions& options,
                                                      const Layout& layout);

// The descriptors of `options.pool`, slot by slot.
absl::StatusOr<std::vector<int>> DescriptorsToImport(const StreamOptions& options,
                                                     const Layout& layout);

// Each call starts and maps a new generation, if one is needed. `source.known` is the present pool.
class PoolRequests {
 public:
  explicit PoolRequests(const v1::CreateStreamRequest& created) : memory_(created.memory()) {}

  // Replaces what a publisher must not use of a pool that it may have taken over: memory of a kind
  // that it did not ask for, that it did not import, or that another did; and slots that were on
  // loan, if a device may still be writing them. It needs the loan marks as they were left, so that
  // a crash here loses nothing.
  absl::StatusOr<Pool::Shared> TakeOver(const Pool::Source& source, const stream::Board& board,
                                        const Layout& layout, absl::Span<const int> imports);

  absl::StatusOr<Pool::Shared> Replace(const Pool::Source& source, const Layout& layout);
  // The same with headroom, if the budget has it, so that frames which keep growing cost few pools.
  absl::StatusOr<Pool::Shared> Grow(const Pool::Source& source, const Layout& layout);
  // Imports `fds` into one slot, and keeps these others of the present pool.
  absl::StatusOr<Pool::Shared> Import(const Pool::Source& source, const Layout& layout,
                                      uint32_t slot, absl::Span<const int> fds,
                                      absl::Span<const uint32_t> kept);

 private:
  absl::StatusOr<Pool::Shared> Send(const Pool::Source& source, const Layout& layout,
                                    v1::ReplacePoolRequest request,
                                    absl::Span<const int> imports = {});

  google::protobuf::RepeatedPtrField<std::string> memory_;
  uint64_t serial_ = 0;  // Even a call that failed may have used its number.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_POOL_REQUESTS_H_
