#include "client/gstreamer/timeline.h"

#include <algorithm>
#include <cstdlib>

namespace tensorbroker::gst {

// Running time never goes back, so frames from before the start or from a pause run later than they
// were captured. Those that follow catch up by closing gaps, and by coming four times as fast
// unless that would upset their order.
int64_t Timeline::Earliest(int64_t expected) const {
  const auto start = static_cast<int64_t>(last_start_);
  const auto end = static_cast<int64_t>(last_end_);
  const int64_t with_no_gap = end > start ? std::min(expected, end) : expected;
  return reorders_ ? std::max<int64_t>(with_no_gap, 0)
                   : start + std::max<int64_t>(with_no_gap - start, 0) / 4;
}

Timeline::Step Timeline::Fit(const Arrival& frame) {
  const BufferHeader& header = frame.header;
  const bool forwards = header.rate > 0;
  const GstClockTime time = TimeOf(header);
  const GstClockTime duration = GST_CLOCK_TIME_IS_VALID(header.duration) ? header.duration : 0;
  // Played backwards, a frame starts at its end.
  const auto running = [&](bool end) {
    return gst_segment_to_running_time(&segment_, GST_FORMAT_TIME,
                                       time + (end == forwards ? duration : 0));
  };
  const bool turned = !frame.packet && (forwards ? time < TimeOf(last_) : time > TimeOf(last_));
  const bool jumped = !started_ || turned || header.timeline != last_.timeline ||
                      header.rate != last_.rate || frame.base_time != base_time_;

  const auto signed_time = [](GstClockTime each) { return static_cast<int64_t>(each); };
  if (jumped) reorders_ = false;
  reorders_ =
      reorders_ || (frame.packet && (time != header.pts || (!jumped && time < TimeOf(last_))));

  // A frame runs at its time of capture, if it has one. Others keep their distance from the last.
  std::optional<GstClockTime> start;
  if (jumped) {
    start = std::max(frame.captured.value_or(signed_time(frame.now)), signed_time(last_end_));
  } else if (frame.captured) {
    const int64_t expected = signed_time(running(false));
    const int64_t rounding = header.rate == 1 ? 0 : GST_USECOND;
    if (expected < 0 || std::abs(expected - *frame.captured) > rounding) {
      const int64_t wanted = std::max(*frame.captured, Earliest(expected));
      if (wanted != expected) start = wanted;
    }
  }
  if (start) {
    gst_segment_init(&segment_, GST_FORMAT_TIME);
    segment_.rate = header.rate;
    segment_.base = *start;
    if (forwards) {
      segment_.start = segment_.time = segment_.position = time;
    } else {
      segment_.stop = segment_.position = time + duration;
    }
  }
  started_ = true;
  last_ = header;
  base_time_ = frame.base_time;
  if (running(true) <= G_MAXINT64 && running(false) <= G_MAXINT64) {
    last_start_ = running(false);
    last_end_ = running(true);
  }
  return jumped ? Step::kJumped : start ? Step::kAdjusted : Step::kContinues;
}

}  // namespace tensorbroker::gst
