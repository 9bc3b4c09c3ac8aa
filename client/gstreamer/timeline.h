// The source's segment. Timestamps stay the publisher's, and the segment maps them to this
// pipeline's running time.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_TIMELINE_H_
#define TENSORBROKER_CLIENT_GSTREAMER_TIMELINE_H_

#include <gst/gst.h>

#include <optional>

#include "client/gstreamer/buffer_header.h"

namespace tensorbroker::gst {

class Timeline {
 public:
  struct Arrival {
    BufferHeader header;  // With a PTS or a DTS.
    bool packet;          // Its timestamps may fall, as those of encoded video do.
    // `captured` and `now` are running times. Only a paced frame has `captured`.
    std::optional<GstClockTimeDiff> captured;
    GstClockTime now;
    GstClockTime base_time;
  };

  enum class Step { kContinues, kAdjusted, kJumped };

  // Places the frame in running time. Unless it gives kContinues, send the new segment() before the
  // frame.
  Step Fit(const Arrival& frame);
  const GstSegment& segment() const { return segment_; }

  // Whether the last frame ended after `captured`, so a frame captured then would have to run late.
  bool HasPassed(GstClockTimeDiff captured) const {
    return captured < static_cast<GstClockTimeDiff>(last_end_);
  }
  // Whether the pipeline has been paused, amid frames that are decoded in another order than shown.
  bool PausedAmidReordering(GstClockTime base_time) const {
    return reorders_ && base_time != base_time_;
  }

  // The next frame is another stream's.
  void Restart() { started_ = false; }

 private:
  int64_t Earliest(int64_t expected) const;

  GstSegment segment_ = {};
  bool started_ = false;
  bool reorders_ = false;
  BufferHeader last_;
  GstClockTime base_time_ = 0;
  // Of the last frame, in running time.
  GstClockTime last_start_ = 0;
  GstClockTime last_end_ = 0;
};

// The time that a buffer is due at: its DTS if it has one, and else its PTS.
inline GstClockTime TimeOf(const BufferHeader& header) {
  return GST_CLOCK_TIME_IS_VALID(header.dts) ? header.dts : header.pts;
}

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_TIMELINE_H_
