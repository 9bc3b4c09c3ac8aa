#include "client/gstreamer/latency.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "client/gstreamer/element.h"

namespace tensorbroker::gst {
namespace {

constexpr int64_t kBurst = 10 * GST_MSECOND;
constexpr int64_t kRecent = GST_SECOND;
constexpr int64_t kLongestWindow = 16 * GST_SECOND;

int64_t WithMargin(int64_t lag) { return lag + lag / 8 + 5 * GST_MSECOND; }

}  // namespace

bool LagFollower::Observe(const Sample& sample) {
  const bool changed = Rise(sample) || Fall(sample);
  last_was_late_ = sample.lag > latency_;
  return changed;
}

// The latency rises only after two late frames that are not of the same burst. A single slow frame
// is just shown late or dropped.
bool LagFollower::Rise(const Sample& sample) {
  const bool in_burst = late_ && sample.now - late_->now < kBurst;
  if (sample.lag <= latency_) {
    if (in_burst) late_.reset();
    return false;
  }
  if (in_burst) late_->lag = std::min(late_->lag, sample.lag);
  if (!sample.exact || in_burst) return false;
  const std::optional<Sample> earlier = std::exchange(late_, sample);
  if (!earlier || (!last_was_late_ && sample.now - earlier->now > kRecent)) return false;
  latency_ = WithMargin(std::min(earlier->lag, sample.lag));
  if (sample.lag <= latency_) late_.reset();
  if (fell_at_ && sample.now - *fell_at_ < 2 * window_)
    window_ = std::min(2 * window_, kLongestWindow);
  fell_at_.reset();
  peak_ = 0;
  window_start_ = sample.now;
  return true;
}

bool LagFollower::Fall(const Sample& sample) {
  peak_ = std::max(peak_, sample.lag);
  if (!sample.after_loss && sample.now - window_start_ < window_) return false;
  const int64_t enough = WithMargin(sample.after_loss ? sample.lag : peak_);
  peak_ = 0;
  window_start_ = sample.now;
  if (enough >= latency_ - latency_ / 4) return false;
  latency_ = enough;
  fell_at_ = sample.now;
  return true;
}

void AnnounceLatency(GstElement* source) {
  gst_element_post_message(source, gst_message_new_latency(GST_OBJECT(source)));
  const Ref<GstElement> pipeline = TopLevelOf(source);
  if (!GST_IS_PIPELINE(pipeline.get())) return;
  // Recalculating takes state locks, whose holder may be waiting for this thread. So another thread
  // does it.
  auto* const done = new std::promise<void>;
  const std::future<void> finished = done->get_future();
  gst_element_call_async(
      pipeline.get(), [](GstElement* bin, gpointer) { gst_bin_recalculate_latency(GST_BIN(bin)); },
      done, [](gpointer promise) { delete static_cast<std::promise<void>*>(promise); });
  finished.wait_for(std::chrono::milliseconds(10));
}

}  // namespace tensorbroker::gst
