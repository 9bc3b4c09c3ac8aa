// Converts the GstMetas that a stream carries to and from a frame's metadata.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_METAS_H_
#define TENSORBROKER_CLIENT_GSTREAMER_METAS_H_

#include <gst/gst.h>

#include "absl/status/status.h"
#include "tensorbroker/frame_metadata.h"

namespace tensorbroker::gst {

// The buffer's regions of interest, crop and reference timestamps, except MonotonicReference's.
FrameMetadata ReadMetas(GstBuffer* buffer);

// `metadata` is a peer's. A crop is cut to the size in `caps`, if they are given and have one.
absl::Status AddMetas(GstBuffer* buffer, const FrameMetadata& metadata, const GstCaps* caps);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_METAS_H_
