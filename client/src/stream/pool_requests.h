// What a publisher asks the daemon for when its pool will not do.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_POOL_REQUESTS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_POOL_REQUESTS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "client/src/stream/pool.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

// The descriptors of `options.pool`, slot by slot.
absl::StatusOr<std::vector<int>> DescriptorsToImport(const StreamOptions& options,
                                                     const Layout& layout);

// Starts and maps a new generation, of `imports` if there are any.
absl::StatusOr<std::shared_ptr<const Pool>> RequestPool(const Hold& hold,
                                                        v1::ReplacePoolRequest request,
                                                        uint32_t slots,
                                                        absl::Span<const int> imports = {});

// Replaces what a publisher must not use of a pool that it may have taken over: memory that it did
// not import, or was imported by another; and slots that were on loan, if a device may still be
// writing them. It needs the loan marks as they were left, so that a crash here loses nothing.
absl::Status AdoptPool(const Hold& hold, const v1::CreateStreamRequest& created,
                       absl::Span<const int> imports, MappedAttachment& mapped);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_POOL_REQUESTS_H_
