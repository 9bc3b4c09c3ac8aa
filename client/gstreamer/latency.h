// The source's latency. A frame's lag is the time from its capture until it can be received, and
// the latency follows that, up and down.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_LATENCY_H_
#define TENSORBROKER_CLIENT_GSTREAMER_LATENCY_H_

#include <gst/gst.h>

#include <cstdint>
#include <optional>

namespace tensorbroker::gst {

// Times are in nanoseconds.
class LagFollower {
 public:
  struct Sample {
    int64_t now;
    int64_t lag;
    // Whether the source was already waiting when the frame came. If not, `lag` is only an upper
    // bound, since a higher latency makes downstream keep the source busy for longer.
    bool exact;
    bool after_loss;  // Frames left the window before the source could take them.
  };

  // Whether latency() has changed.
  bool Observe(const Sample& sample);
  int64_t latency() const { return latency_; }

 private:
  bool Rise(const Sample& sample);
  bool Fall(const Sample& sample);

  int64_t latency_ = 0;
  std::optional<Sample> late_;  // A recent frame that was late.
  bool last_was_late_ = false;
  // The highest lag in the present measuring window. The window doubles whenever the latency has to
  // rise soon after a fall.
  int64_t peak_ = 0;
  int64_t window_start_ = 0;
  int64_t window_ = GST_SECOND;
  std::optional<int64_t> fell_at_;
};

// Posts a latency message, and makes the pipeline recalculate its latency, since most applications
// ignore that message. It waits up to 10 ms for the recalculation.
void AnnounceLatency(GstElement* source);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_LATENCY_H_
