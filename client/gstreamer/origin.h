// Which frame a buffer came from, between a source and a sink in one pipeline.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_ORIGIN_H_
#define TENSORBROKER_CLIENT_GSTREAMER_ORIGIN_H_

#include <gst/gst.h>

#include <optional>

#include "client/gstreamer/media_format.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::gst {

// A meta that elements copy to the buffers that they make of this one.
void AddOrigin(GstBuffer* buffer, FrameId frame);
FrameId OriginOf(GstBuffer* buffer);

// The frame whose memory `buffer` is, if it still means what it did: `format` and `caps` describe
// its bytes as the source did. Where only the likes of the frame rate differ, it is a view that
// says so.
std::optional<Frame> UntouchedFrameOf(GstBuffer* buffer, const GstCaps* caps,
                                      const MediaFormat& format);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_ORIGIN_H_
