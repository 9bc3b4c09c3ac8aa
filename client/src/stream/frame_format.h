// A layout for frames in one pool, and what their headers say of it.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_FRAME_FORMAT_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_FRAME_FORMAT_H_

#include <memory>
#include <string>

#include "client/src/stream/pool.h"

namespace tensorbroker::internal {

// Immutable.
struct FrameFormat {
  using Shared = std::shared_ptr<const FrameFormat>;

  // With the pool's own layout.
  static Shared Of(const Pool::Shared& pool);

  // For a publisher. INVALID_ARGUMENT if the layout does not fit a slot or its header.
  static absl::StatusOr<Shared> Encode(Pool::Shared pool, Layout layout);

  // For a subscriber, from its own copy of a header's bytes, which it does not trust.
  static absl::StatusOr<Shared> Decode(Pool::Shared pool, std::string encoded);

  Pool::Shared pool;
  Layout layout;
  std::string encoded;  // Empty for the pool's own layout.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_FRAME_FORMAT_H_
