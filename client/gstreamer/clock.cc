#include "client/gstreamer/clock.h"

#include <mutex>

#include "client/gstreamer/ref.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::gst {
namespace {

constexpr int64_t kDriftAllowed = 2 * GST_MSECOND;

// MonotonicNanos less the clock's time. Each reading would differ a little, so one is kept with the
// clock until it is wrong. It starts as 0, which is exact for the system clock.
int64_t OffsetOf(GstClock* clock) {
  static std::mutex mutex;
  static const GQuark quark = g_quark_from_static_string("tensorbroker-offset");
  const int64_t before = MonotonicNanos();
  const auto time = static_cast<int64_t>(gst_clock_get_time(clock));
  const int64_t after = MonotonicNanos();

  const std::lock_guard lock(mutex);
  auto* kept = static_cast<int64_t*>(g_object_get_qdata(G_OBJECT(clock), quark));
  if (kept == nullptr) {
    kept = g_new0(int64_t, 1);
    g_object_set_qdata_full(G_OBJECT(clock), quark, kept, g_free);
  }
  if (*kept < before - time - kDriftAllowed || *kept > after - time + kDriftAllowed)
    *kept = before - time;
  return *kept;
}

}  // namespace

GstClockTime RunningTime(GstElement* element) {
  const GstClockTime time = gst_element_get_current_running_time(element);
  return GST_CLOCK_TIME_IS_VALID(time) ? time : 0;
}

std::optional<int64_t> MonotonicOrigin(GstElement* element) {
  const Ref<GstClock> clock(gst_element_get_clock(element));
  if (clock == nullptr) return std::nullopt;
  return OffsetOf(clock.get()) + static_cast<int64_t>(gst_element_get_base_time(element));
}

GstCaps* MonotonicReference() {
  static GstStaticCaps text = GST_STATIC_CAPS("timestamp/x-monotonic");
  static GstCaps* const caps = gst_static_caps_get(&text);
  return caps;
}

}  // namespace tensorbroker::gst
