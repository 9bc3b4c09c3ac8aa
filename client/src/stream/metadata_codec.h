// A frame's metadata, to and from its room on the board.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_METADATA_CODEC_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_METADATA_CODEC_H_

#include <string>

#include "absl/status/statusor.h"
#include "tensorbroker/frame_metadata.h"

namespace tensorbroker::internal {

// `encoded` is empty for no metadata. It keeps its capacity, so that most frames allocate less.
absl::Status EncodeMetadata(const FrameMetadata& metadata, std::string& encoded);

// From a subscriber's own copy of the bytes, which it does not trust.
absl::StatusOr<FrameMetadata> DecodeMetadata(const std::string& encoded);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_METADATA_CODEC_H_
