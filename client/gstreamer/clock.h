// A pipeline's running time, and CLOCK_MONOTONIC, which processes share.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_CLOCK_H_
#define TENSORBROKER_CLIENT_GSTREAMER_CLOCK_H_

#include <gst/gst.h>

#include <cstdint>
#include <optional>

namespace tensorbroker::gst {

// How long the element's pipeline has been playing, or 0.
GstClockTime RunningTime(GstElement* element);

// When its running time was 0, by MonotonicNanos. It is the same for every element of a pipeline,
// and moves only with a pause, or a clock that drifts. Nothing if the element has no clock.
std::optional<int64_t> MonotonicOrigin(GstElement* element);

// Marks the GstReferenceTimestampMeta that holds Frame::timestamp_ns.
GstCaps* MonotonicReference();

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_CLOCK_H_
