// A frame's metadata, to and from its room on the board.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_METADATA_CODEC_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_METADATA_CODEC_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorbroker/frame_metadata.h"

namespace tensorbroker::internal {

// Gives how much of `room` it has filled. After an error that is untouched.
absl::StatusOr<uint32_t> EncodeMetadata(const FrameMetadata& metadata, absl::Span<char> room);

// From a subscriber's own copy of the bytes, which it does not trust.
absl::StatusOr<FrameMetadata> DecodeMetadata(const std::string& encoded);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_METADATA_CODEC_H_
