// Which caps the sink takes, and which it prefers.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_SINK_CAPS_H_
#define TENSORBROKER_CLIENT_GSTREAMER_SINK_CAPS_H_

#include <gst/gst.h>

#include "absl/status/status.h"
#include "client/gstreamer/ref.h"

namespace tensorbroker::gst {

// The answer to a caps query, whose `filter` may be null.
Ref<GstCaps> SinkCaps(GstPad* pad, GstCaps* filter);

// INVALID_ARGUMENT, with a suggested fix, for caps whose memory a stream cannot carry.
absl::Status CheckSinkCaps(const GstCaps* caps);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_SINK_CAPS_H_
