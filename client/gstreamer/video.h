// Raw video as GStreamer describes it, to and from the layouts of tensorbroker/image.h.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_VIDEO_H_
#define TENSORBROKER_CLIENT_GSTREAMER_VIDEO_H_

#include <gst/video/video.h>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/gstreamer/ref.h"
#include "tensorbroker/image.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::gst {

// All that has a layout.
Ref<GstCaps> SupportedCaps();

// With GStreamer's default strides and offsets. An error lists the supported formats.
absl::StatusOr<GstVideoInfo> ParseCaps(const GstCaps* caps);

// `info` with the strides and offsets of `buffer`'s GstVideoMeta, if it has one.
GstVideoInfo PlacedAsIn(GstBuffer* buffer, GstVideoInfo info);

bool SamePlacement(const GstVideoInfo& a, const GstVideoInfo& b);

// The picture in buffers of these sizes, which `info`'s offsets count through.
absl::StatusOr<LayoutSpec> ToLayoutSpec(const GstVideoInfo& info, absl::Span<const size_t> sizes);

// The layout of a stream's frames, in one buffer of `info.size` bytes. What else `caps` says, such
// as the frame rate, is in its name table: "video/x-raw, framerate=(fraction)30/1".
absl::StatusOr<Layout> ToStreamLayout(const GstCaps* caps, const GstVideoInfo& info);

struct VideoFormat {
  Ref<GstCaps> caps;
  GstVideoInfo info;  // With the layout's strides, and offsets that count through its buffers.
};

// The reverse. It also takes one untagged uint8 tensor as GRAY8, RGB or RGBA, by its shape.
absl::StatusOr<VideoFormat> FromLayout(const Layout& layout);

void AddVideoMeta(GstBuffer* buffer, GstVideoInfo info);

// Copies the pixels from one placement to another.
absl::Status CopyPicture(GstBuffer* from, GstVideoInfo from_info, GstBuffer* to,
                         GstVideoInfo to_info);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_VIDEO_H_
