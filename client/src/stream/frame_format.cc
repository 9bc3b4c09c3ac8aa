#include "client/src/stream/frame_format.h"

#include <utility>

#include "proto/layout_codec.h"
#include "shm/format.h"

namespace tensorbroker::internal {

FrameFormat::Shared FrameFormat::Of(const Pool::Shared& pool) {
  return std::make_shared<const FrameFormat>(FrameFormat{pool, pool->layout, ""});
}

absl::StatusOr<FrameFormat::Shared> FrameFormat::Encode(Pool::Shared pool, Layout layout) {
  if (layout == pool->layout) return Of(pool);
  TB_RETURN_IF_ERROR(pool->CheckFit(layout));
  std::string encoded = ToProto(layout).SerializeAsString();
  if (const size_t room = pool->packed() ? stream::kUserBytes : stream::kLayoutBytes;
      encoded.size() > room) {
    return absl::InvalidArgumentError(Sprintf(
        "the layout takes %d bytes to describe and a frame's header has %d", encoded.size(), room));
  }
  return std::make_shared<const FrameFormat>(
      FrameFormat{std::move(pool), std::move(layout), std::move(encoded)});
}

absl::StatusOr<FrameFormat::Shared> FrameFormat::Decode(Pool::Shared pool, std::string encoded) {
  if (encoded.empty()) return Of(pool);
  TB_ASSIGN_OR_RETURN(Layout layout, ParseLayout(encoded));
  TB_RETURN_IF_ERROR(pool->CheckFit(layout));
  return std::make_shared<const FrameFormat>(
      FrameFormat{std::move(pool), std::move(layout), std::move(encoded)});
}

}  // namespace tensorbroker::internal
