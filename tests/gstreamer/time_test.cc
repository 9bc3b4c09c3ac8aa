// The source's running time and latency. Timeline and LagFollower are stepped with made-up times.

#include <gst/base/gstbasesink.h>

#include "absl/time/clock.h"
#include "client/gstreamer/latency.h"
#include "client/gstreamer/timeline.h"
#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

constexpr int64_t kMs = GST_MSECOND;

class GStreamerTimeline : public testing::Test {
 protected:
  // In milliseconds. Gives the frame's running time.
  int64_t Fit(int64_t pts, int64_t captured, bool paced = true, bool packet = false) {
    step_ =
        timeline_.Fit({.header = {.pts = static_cast<uint64_t>(pts * kMs), .duration = 10 * kMs},
                       .packet = packet,
                       .captured = paced ? std::optional(captured * kMs) : std::nullopt,
                       .now = 9000 * kMs,
                       .base_time = base_time_});
    return static_cast<int64_t>(
               gst_segment_to_running_time(&timeline_.segment(), GST_FORMAT_TIME, pts * kMs)) /
           kMs;
  }

  gst::Timeline timeline_;
  gst::Timeline::Step step_ = {};
  GstClockTime base_time_ = 0;
};

TEST_F(GStreamerTimeline, RunningTimeIsCaptureTimeInOneSegment) {
  EXPECT_EQ(Fit(5000, 100), 100);
  EXPECT_EQ(Fit(5033, 133), 133);
  EXPECT_EQ(step_, gst::Timeline::Step::kContinues);
  EXPECT_EQ(Fit(5066, 170), 170);
  EXPECT_EQ(step_, gst::Timeline::Step::kAdjusted);
}

TEST_F(GStreamerTimeline, FramesFromBeforeTheStartOrAPauseNeverGoBackAndLeaveNoDelay) {
  EXPECT_EQ(Fit(0, -600), 0);
  EXPECT_EQ(Fit(1000, 400), 400);
  base_time_ = 2000 * kMs;
  EXPECT_EQ(Fit(2900, 300), 410);
  EXPECT_EQ(Fit(2910, 310), 412);
  EXPECT_EQ(Fit(2920, 320), 415);
  EXPECT_EQ(Fit(3100, 500), 500);
}

TEST_F(GStreamerTimeline, AFileThatIsReadAheadKeepsItsSpacing) {
  EXPECT_EQ(Fit(0, 100), 100);
  EXPECT_EQ(Fit(1000, 101, /*paced=*/false), 1100);
  EXPECT_EQ(Fit(0, 102, /*paced=*/false), 9000);
}

TEST_F(GStreamerTimeline, AFileThatIsOverdueStartsNowAndKeepsItsSpacing) {
  EXPECT_EQ(Fit(0, 0, /*paced=*/false), 9000);
  EXPECT_EQ(Fit(40, 0, /*paced=*/false), 9040);
}

TEST_F(GStreamerTimeline, EncodedFramesMayComeOutOfOrder) {
  for (const int64_t pts : {0, 90, 30, 60}) EXPECT_EQ(Fit(pts, 100 + pts, true, true), 100 + pts);
  EXPECT_EQ(step_, gst::Timeline::Step::kContinues);
}

class GStreamerLag : public testing::Test {
 protected:
  // In milliseconds. Gives the latency afterwards.
  int64_t Run(int frames, int64_t period, int64_t lag, bool exact = true) {
    for (int frame = 0; frame < frames; ++frame)
      follower_.Observe({now_ += period * kMs, lag * kMs, exact, false});
    return follower_.latency() / kMs;
  }

  gst::LagFollower follower_;
  int64_t now_ = 1000 * GST_SECOND;
};

TEST_F(GStreamerLag, ItFollowsALastingChangeEitherWay) {
  EXPECT_EQ(Run(2, 33, 8), 14);
  EXPECT_EQ(Run(2, 33, 80), 95);
  EXPECT_EQ(Run(65, 33, 8, /*exact=*/false), 14);
  EXPECT_EQ(Run(2, 5000, 400), 455);
}

TEST_F(GStreamerLag, OneSlowFrameABurstOrABusyDownstreamDoesNotRaiseIt) {
  EXPECT_EQ(Run(1, 33, 600), 0);
  EXPECT_EQ(Run(40, 33, 0), 0);
  for (int64_t lag = 3000; lag >= 0; lag -= 500) EXPECT_EQ(Run(1, 1, lag), 0);
  EXPECT_EQ(Run(100, 33, 200, /*exact=*/false), 0);
}

TEST_F(GStreamerLag, EveryOtherFrameBeingLateRaisesIt) {
  for (const int64_t lag : {40, 0, 40}) Run(1, 33, lag);
  EXPECT_EQ(Run(1, 33, 0), 50);
}

TEST_F(GStreamerLag, ItFallsAtOnceIfItCostsFrames) {
  Run(2, 33, 800);
  EXPECT_TRUE(follower_.Observe({now_ + 1, 8 * kMs, false, /*after_loss=*/true}));
  EXPECT_EQ(follower_.latency(), 14 * kMs);
}

class GStreamerTime : public GStreamerTest {
 protected:
  static Publisher Camera(const char* name) {
    Publisher publisher = Must(Connect().CreateStream(name, {.layout = Gray8(8, 8)}));
    Must(publisher.WaitForSubscribers(1, kPatience));
    return publisher;
  }
  // When the next frame of the appsink `name` is to be shown, by the pipeline's clock.
  static int64_t NextDue(const Pipeline& viewer, const char* name) {
    const Ref<GstSample> sample = viewer.Pull(name);
    return static_cast<int64_t>(
        gst_element_get_base_time(viewer) +
        gst_segment_to_running_time(gst_sample_get_segment(sample.get()), GST_FORMAT_TIME,
                                    gst_sample_get_buffer(sample.get())->pts));
  }
};

TEST_F(GStreamerTime, EqualCaptureTimesAreEqualRunningTimesBeforeAndAfterAPause) {
  const Pipeline viewer(
      "tensorbrokersrc stream=left ! appsink name=left sync=false async=false "
      "tensorbrokersrc stream=right ! appsink name=right sync=false async=false");
  viewer.Play();
  Publisher left = Camera("left");
  Publisher right = Camera("right");
  for (int round = 0; round < 2; ++round) {
    const int64_t captured = MonotonicNanos();
    PublishNoise(left, 1, {.timestamp_ns = captured});
    EXPECT_EQ(NextDue(viewer, "left"), captured);
    absl::SleepFor(absl::Milliseconds(30));
    PublishNoise(right, 1, {.timestamp_ns = captured});
    EXPECT_EQ(NextDue(viewer, "right"), captured);

    gst_element_set_state(viewer, GST_STATE_PAUSED);
    absl::SleepFor(absl::Milliseconds(200));
    PublishNoise(left, 2, {.timestamp_ns = MonotonicNanos()});
    absl::SleepFor(absl::Milliseconds(30));
    viewer.Play();
    const int64_t due = NextDue(viewer, "left");
    EXPECT_LE(due, MonotonicNanos());
  }
}

TEST_F(GStreamerTime, TheSinksFramesRunWhenTheyWereCaptured) {
  const Pipeline viewer("tensorbrokersrc stream=video ! appsink name=out sync=false");
  viewer.Play();
  const Pipeline camera(
      "videotestsrc is-live=true num-buffers=3 ! video/x-raw,width=8,height=8,framerate=50/1 ! "
      "tensorbrokersink stream=video wait-for-subscribers=2");
  camera.Play();
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  for (int frame = 0; frame < 3; ++frame) {
    EXPECT_EQ(NextDue(viewer, "out"), Must(subscriber.Receive(kPatience)).timestamp_ns());
  }
}

TEST_F(GStreamerTime, AFileThatWaitedForItsSubscriberKeepsItsRate) {
  const Pipeline file(
      "videotestsrc num-buffers=4 ! video/x-raw,width=8,height=8,framerate=100/1 ! "
      "tensorbrokersink stream=file sync=false wait-for-subscribers=1");
  file.Play();
  absl::SleepFor(absl::Milliseconds(100));
  const Pipeline viewer("tensorbrokersrc stream=file max-held=8 ! appsink name=out sync=false");
  viewer.Play();
  const int64_t first = NextDue(viewer, "out");
  for (const int64_t frame : {1, 2, 3}) EXPECT_EQ(NextDue(viewer, "out") - first, frame * 10 * kMs);
}

TEST_F(GStreamerTime, AFrameThatIsRepeatedKeepsItsRate) {
  const Pipeline viewer("tensorbrokersrc stream=video max-held=8 ! appsink name=out sync=false");
  viewer.Play();
  const Harness sink("tensorbrokersink stream=video sync=false async=false wait-for-subscribers=1");
  gst_harness_set_src_caps_str(sink, "video/x-raw,format=GRAY8,width=8,height=8");
  gst_harness_set_time(sink, GST_SECOND);
  const int64_t captured = MonotonicNanos();
  for (const int64_t after : {int64_t{0}, 10 * kMs, 20 * kMs}) {
    GstBuffer* const buffer = gst_buffer_new_allocate(nullptr, 64, nullptr);
    buffer->pts = after;
    gst_buffer_add_reference_timestamp_meta(
        buffer, Ref<GstCaps>(gst_caps_from_string("timestamp/x-monotonic")).get(), captured,
        GST_CLOCK_TIME_NONE);
    gst_harness_push(sink, WithNoise(buffer, 1));
    EXPECT_EQ(NextDue(viewer, "out"), captured + after);
  }
}

TEST_F(GStreamerTime, TheSinksOfAPipelineWithNoMainLoopLearnTheLag) {
  const Pipeline viewer("tensorbrokersrc stream=video ! fakesink name=out sync=true");
  viewer.Play();
  Publisher camera = Camera("video");
  const Ref<GstElement> sink = viewer.Named("out");
  const auto latency_becomes = [&](int64_t lag, GstClockTime least, GstClockTime most) {
    return Eventually([&] {
      PublishNoise(camera, 1, {.timestamp_ns = MonotonicNanos() - lag});
      absl::SleepFor(absl::Milliseconds(30));
      const GstClockTime latency = gst_base_sink_get_latency(GST_BASE_SINK(sink.get()));
      return least <= latency && latency <= most;
    });
  };
  absl::SleepFor(absl::Milliseconds(300));
  EXPECT_TRUE(latency_becomes(300 * kMs, 300 * kMs, 10 * GST_SECOND));
  EXPECT_TRUE(latency_becomes(0, 0, 200 * kMs));
}

}  // namespace
}  // namespace tensorbroker::test
