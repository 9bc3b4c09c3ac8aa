// What a publisher's options ask of the daemon.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_STREAM_REQUEST_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_STREAM_REQUEST_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorbroker/publisher.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::internal {

absl::StatusOr<v1::CreateStreamRequest> StreamRequest(std::string_view name,
                                                      const StreamOptions& options,
                                                      const Layout& layout);

// The descriptors of `options.pool`, slot by slot.
absl::StatusOr<std::vector<int>> DescriptorsToImport(const StreamOptions& options,
                                                     const Layout& layout);

// `layout` in buffers that are as large as those of `outgrown`, and half as large again where it
// does not fit them. So frames that keep growing need few new blocks.
Layout WithHeadroom(const Layout& layout, const Layout& outgrown);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_STREAM_REQUEST_H_
