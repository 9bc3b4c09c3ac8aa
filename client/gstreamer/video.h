// Raw pictures as GStreamer describes them, to and from the layouts of tensorbroker/image.h.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_VIDEO_H_
#define TENSORBROKER_CLIENT_GSTREAMER_VIDEO_H_

#include <gst/video/video.h>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/gstreamer/ref.h"
#include "tensorbroker/image.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::gst {

inline constexpr char kDmaBufFeature[] = "memory:DMABuf";

struct Picture {
  PixelFormat format = PixelFormat::kUnknown;
  // A Bayer mosaic is described here as a grey picture, and its buffers have no GstVideoMeta.
  GstVideoInfo info = {};
  bool mosaic = false;
  uint64_t drm_modifier = 0;
};

// The caps of every format that has a layout. The common ones come
// first, so that negotiation prefers them.
Ref<GstCaps> PictureCaps();

// The picture that `caps` describe, with GStreamer's default strides and offsets. The error for
// other caps lists the supported formats.
absl::StatusOr<Picture> ParsePicture(const GstCaps* caps);

bool HasDmaBufFeature(const GstCaps* caps);

// `info` with the strides and offsets of `buffer`'s GstVideoMeta, if it has one.
GstVideoInfo PlacedAsIn(GstBuffer* buffer, GstVideoInfo info);

bool SamePlacement(const GstVideoInfo& a, const GstVideoInfo& b);

// The bytes of a buffer that a GstMemory shows.
struct Extent {
  size_t offset = 0;
  size_t size = 0;

  bool operator==(const Extent&) const = default;
};
using Extents = absl::InlinedVector<Extent, GST_VIDEO_MAX_PLANES>;
Extents ExtentsOf(GstBuffer* buffer);

// The picture's layout, with one buffer for each extent. The offsets in `picture` count through the
// extents as if they were laid end to end.
absl::StatusOr<LayoutSpec> ToLayoutSpec(const Picture& picture, absl::Span<const Extent> extents);

// Each field of `caps` that a layout has no place for, as in "video/x-raw,
// framerate=(fraction)30/1".
std::vector<std::string> OtherFieldsOf(const GstCaps* caps, const Picture& picture);

// Like ToLayoutSpec, for a stream's frames. Those other fields go in the layout's name table.
absl::StatusOr<Layout> ToStreamLayout(const GstCaps* caps, const Picture& picture,
                                      absl::Span<const Extent> extents);

// The tensors that make a buffer's bytes. Any others lie beside the picture.
absl::Span<const TensorSpec> PlanesOf(const Layout& layout);

struct PictureOffer {
  Ref<GstCaps> caps;    // Each way to describe it, the plainest first.
  Picture plain = {};   // With GStreamer's default strides.
  Picture placed = {};  // With the layout's, and offsets that count through its buffers.
};

// The reverse of ToStreamLayout. It also takes one untagged uint8 tensor as GRAY8, RGB or RGBA, by
// its shape.
absl::StatusOr<PictureOffer> FromLayout(const Layout& layout, bool in_dma_bufs);

void AddVideoMeta(GstBuffer* buffer, Picture picture);

// Copies the pixels from one placement to another.
absl::Status CopyPicture(GstBuffer* from, Picture from_picture, GstBuffer* to, Picture to_picture);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_VIDEO_H_
