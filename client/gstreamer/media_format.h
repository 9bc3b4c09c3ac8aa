// How the sink publishes the buffers of some caps: as pictures, or else as packets.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_MEDIA_FORMAT_H_
#define TENSORBROKER_CLIENT_GSTREAMER_MEDIA_FORMAT_H_

#include <optional>

#include "client/gstreamer/packet.h"
#include "client/gstreamer/video.h"

namespace tensorbroker::gst {

struct MediaFormat {
  // INVALID_ARGUMENT, with a suggested fix, for caps that a stream cannot carry.
  static absl::StatusOr<MediaFormat> Of(const GstCaps* caps);

  std::optional<Picture> picture = {};
  PacketFormat packets = {};  // Unless it has a picture.
  size_t frame_bytes = 0;     // 0 unless all its buffers have one size.
  Layout layout;              // With GStreamer's default strides, or for a first packet.
};

// For buffers that come with no caps.
MediaFormat FormatOfBareBytes();

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_MEDIA_FORMAT_H_
