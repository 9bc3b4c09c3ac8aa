// tensorbrokersink in gst-check's harness, with a C++ subscriber.

#include <gst/base/gstbasesink.h>

#include <future>

#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

constexpr char kSmallVideo[] = "video/x-raw,format=RGB,width=33,height=17,framerate=30/1";

class GStreamerSink : public GStreamerTest {
 protected:
  static Harness Start(const std::string& properties, const std::string& caps = kSmallVideo) {
    Harness sink("tensorbrokersink stream=video sync=false async=false " + properties);
    gst_harness_set_src_caps_str(sink, caps.c_str());
    return sink;
  }

  static GstBuffer* OwnBuffer(uint32_t seed, const std::string& caps = kSmallVideo) {
    return WithNoise(gst_buffer_new_allocate(nullptr, InfoOf(caps).size, nullptr), seed);
  }

  // Pushes it, and expects the subscriber to see the same picture.
  static Frame ExpectCrosses(const Harness& sink, GstBuffer* buffer, Subscriber& subscriber,
                             const std::string& caps = kSmallVideo) {
    const std::string pixels = PixelsOf(buffer, caps);
    EXPECT_EQ(gst_harness_push(sink, buffer), GST_FLOW_OK);
    Frame frame = Must(subscriber.Receive(kPatience));
    EXPECT_TRUE(PixelsOf(frame) == pixels) << caps;
    return frame;
  }

  static std::future<GstFlowReturn> PushLater(const Harness& sink, GstBuffer* buffer) {
    return std::async(std::launch::async,
                      [&sink, buffer] { return gst_harness_push(sink, buffer); });
  }

  // Returns once the sink has created its stream again.
  void RestartDaemon() {
    daemon_.Kill();
    daemon_.Start();
    EXPECT_TRUE(Eventually([&] { return daemon_.Streams().streams_size() == 1; }));
  }
};

TEST_F(GStreamerSink, PublishesEveryFormatInPlaceWhileHeldFramesKeepTheirLayout) {
  const Harness sink = Start("allow-copy=false");
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  const Frame held = ExpectCrosses(sink, Borrow(OfferedPool(sink, kSmallVideo), 0), subscriber);
  const std::string held_pixels = PixelsOf(held);
  for (const char* format : {"NV12", "I420", "YUY2", "RGB", "BGR", "RGBA", "GRAY8"}) {
    for (const int side : {1, 35, 64}) {
      const std::string caps = absl::StrCat("video/x-raw,framerate=30/1,format=", format,
                                            ",width=", side, ",height=", side + 2);
      gst_harness_set_src_caps_str(sink, caps.c_str());
      const Frame frame =
          ExpectCrosses(sink, Borrow(OfferedPool(sink, caps), side), subscriber, caps);
      EXPECT_EQ(frame.layout().image()->width, side);
    }
  }
  EXPECT_EQ(held.layout().ToString(), "RGB 33x17");
  EXPECT_TRUE(PixelsOf(held) == held_pixels);
}

TEST_F(GStreamerSink, GivesADecoderThePaddingThatItAsksFor) {
  const std::string caps = "video/x-raw,format=NV12,width=1920,height=1080,framerate=30/1";
  const Harness sink = Start("allow-copy=false slots=14", caps);
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  GstVideoAlignment padding = {};
  padding.padding_bottom = 8;
  padding.padding_right = 128;
  const Frame frame =
      ExpectCrosses(sink, Borrow(OfferedPool(sink, caps, &padding), 1), subscriber, caps);
  EXPECT_EQ(Must(frame.tensor("Y")).strides()[0], 2048);
  EXPECT_EQ(Must(frame.tensor("UV")).offset(), 2048 * 1088);
}

TEST_F(GStreamerSink, CopiesOtherMemoryAndSaysSoOnce) {
  const Harness sink = Start("");
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  for (int i = 0; i < 3; ++i) ExpectCrosses(sink, OwnBuffer(i), subscriber);
  EXPECT_THAT(sink.Complaint(), HasSubstr("warning: stream \"video\": copying frames"));
  EXPECT_EQ(sink.Complaint(absl::ZeroDuration()), "");
}

TEST_F(GStreamerSink, FailsIfItMayNotCopy) {
  const Harness sink = Start("allow-copy=false");
  EXPECT_EQ(gst_harness_push(sink, OwnBuffer(1)), GST_FLOW_ERROR);
  EXPECT_THAT(sink.Complaint(), HasSubstr("error: stream \"video\": allow-copy is false"));
}

TEST_F(GStreamerSink, RefusesMemoryThatCannotCrossAndNamesTheCure) {
  for (const auto& [caps, cure] :
       {std::pair("video/x-raw(memory:GLMemory),format=RGBA,width=8,height=8", "gldownload"),
        {"video/x-raw(memory:DMABuf),format=DMA_DRM,drm-format=AYUV,width=8,height=8",
         "videoconvert"}}) {
    const Harness sink = Start("");
    gst_harness_push_event(sink,
                           gst_event_new_caps(Ref<GstCaps>(gst_caps_from_string(caps)).get()));
    EXPECT_THAT(sink.Complaint(), HasSubstr(cure));
  }
}

TEST_F(GStreamerSink, RefusesABufferThatIsTooShort) {
  const Harness sink = Start("");
  EXPECT_EQ(gst_harness_push(sink, gst_buffer_new_allocate(nullptr, 10, nullptr)), GST_FLOW_ERROR);
  EXPECT_THAT(sink.Complaint(), HasSubstr("copying"));
  EXPECT_THAT(sink.Complaint(), HasSubstr("10 bytes cannot be read as RGB 33x17"));
}

TEST_F(GStreamerSink, RepeatsABufferWhileUpstreamHasEveryLoan) {
  const Harness sink = Start("loans=2");
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  const Ref<GstBufferPool> pool = OfferedPool(sink, kSmallVideo);
  const Ref<GstBuffer> kept(Borrow(pool, 1));
  const std::string pixels = PixelsOf(kept.get(), kSmallVideo);
  for (int i = 0; i < 50; ++i) ExpectCrosses(sink, gst_buffer_ref(kept.get()), subscriber);
  EXPECT_TRUE(PixelsOf(kept.get(), kSmallVideo) == pixels);

  GstBuffer* another = nullptr;
  GstBufferPoolAcquireParams no_wait = {};
  no_wait.flags = GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT;
  EXPECT_EQ(gst_buffer_pool_acquire_buffer(pool.get(), &another, &no_wait), GST_FLOW_EOS);
  auto waiting =
      std::async(std::launch::async, gst_buffer_pool_acquire_buffer, pool.get(), &another, nullptr);
  gst_buffer_pool_set_flushing(pool.get(), TRUE);
  EXPECT_EQ(waiting.get(), GST_FLOW_FLUSHING);
}

TEST_F(GStreamerSink, UpstreamCannotWriteToAPublishedFrame) {
  const Harness sink = Start("allow-copy=false");
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  const Ref<GstBuffer> kept(Borrow(OfferedPool(sink, kSmallVideo), 1));
  const Frame frame = ExpectCrosses(sink, gst_buffer_ref(kept.get()), subscriber);
  const std::string pixels = PixelsOf(frame);
  WithNoise(kept.get(), 2);
  EXPECT_TRUE(PixelsOf(frame) == pixels);
}

TEST_F(GStreamerSink, EndsTheStreamAndResumesItAfterAFlush) {
  const Harness sink = Start("");
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  ExpectCrosses(sink, OwnBuffer(1), subscriber);
  gst_harness_push_event(sink, gst_event_new_eos());
  EXPECT_ERROR(subscriber.Receive(kPatience), kOutOfRange, "ended");
  Flush(sink);
  EXPECT_EQ(ExpectCrosses(sink, OwnBuffer(2), subscriber).sequence(), 2);
}

TEST_F(GStreamerSink, AFlushEndsItsWaitForALosslessSubscriber) {
  const Harness sink = Start("allow-lossless=true depth=1");
  Subscriber stalled = Must(Connect().Subscribe("video", {.delivery = Delivery::kLossless}));
  auto pushing = std::async(std::launch::async, [&sink] {
    GstFlowReturn flow = GST_FLOW_OK;
    while (flow == GST_FLOW_OK) flow = gst_harness_push(sink, OwnBuffer(1));
    return flow;
  });
  ASSERT_TRUE(Eventually([&] { return stalled.stats().pending == 1; }));
  gst_harness_push_event(sink, gst_event_new_flush_start());
  EXPECT_EQ(pushing.get(), GST_FLOW_FLUSHING);
  EXPECT_EQ(stalled.stats().dropped, 0);
}

TEST_F(GStreamerSink, KeepsItsFirstFrameIfTheDaemonRestartsWhileItWaitsForSubscribers) {
  const Harness sink = Start("wait-for-subscribers=1 allow-copy=false");
  GstBuffer* const buffer = Borrow(OfferedPool(sink, kSmallVideo), 1);
  const std::string pixels = PixelsOf(buffer, kSmallVideo);
  std::future<GstFlowReturn> pushing = PushLater(sink, buffer);
  RestartDaemon();
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  ASSERT_EQ(pushing.get(), GST_FLOW_OK);
  EXPECT_TRUE(PixelsOf(Must(subscriber.Receive(kPatience))) == pixels);
}

TEST_F(GStreamerSink, GoesOnWaitingForALosslessSubscriberAfterARestart) {
  const Harness sink = Start("allow-lossless=true depth=1");
  Subscriber slow = Must(Connect().Subscribe("video", {.delivery = Delivery::kLossless}));
  ASSERT_EQ(gst_harness_push(sink, OwnBuffer(1)), GST_FLOW_OK);
  std::future<GstFlowReturn> pushing = PushLater(sink, Borrow(OfferedPool(sink, kSmallVideo), 2));
  RestartDaemon();
  ASSERT_EQ(pushing.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  const uint64_t first = Must(slow.Receive(kPatience)).sequence();
  EXPECT_EQ(pushing.get(), GST_FLOW_OK);
  EXPECT_EQ(Must(slow.Receive(kPatience)).sequence(), first + 1);
}

TEST_F(GStreamerSink, DelaysAFileByItsWaitForSubscribersUntilAFlushOrStop) {
  for (const std::string ending : {"flush", "stop", "live"}) {
    const Harness sink = Start("wait-for-subscribers=1 ts-offset=7");
    gst_base_sink_set_sync(GST_BASE_SINK(sink->element), TRUE);  // The harness turns it off.
    const auto offset = [&] { return gst_base_sink_get_ts_offset(GST_BASE_SINK(sink->element)); };
    gst_harness_set_live(sink, ending == "live");
    gst_harness_set_time(sink, 5 * GST_SECOND);
    GstBuffer* const buffer = OwnBuffer(1);
    buffer->pts = 0;
    std::future<GstFlowReturn> pushing = PushLater(sink, buffer);
    EXPECT_TRUE(gst_harness_crank_single_clock_wait(sink));
    const Subscriber subscriber = Must(Connect().Subscribe("video"));
    ASSERT_EQ(pushing.get(), GST_FLOW_OK);
    EXPECT_EQ(offset(), ending == "live" ? 7 : 5 * GST_SECOND) << ending;
    if (ending == "flush") Flush(sink);
    if (ending == "stop") gst_element_set_state(sink->element, GST_STATE_NULL);
    EXPECT_EQ(offset(), 7) << ending;
    if (ending == "stop") gst_element_set_state(sink->element, GST_STATE_PLAYING);
  }
}

TEST_F(GStreamerSink, CapsTimestampsFlagsAndFlushesReachASource) {
  const std::string caps = absl::StrCat(
      kSmallVideo,
      ",pixel-aspect-ratio=4/3,interlace-mode=mixed,colorimetry=(string)1:1:5:1,lens=wide");
  const Harness sink = Start("wait-for-subscribers=1", caps);
  const Harness source("tensorbrokersrc stream=video");
  gst_harness_play(source);
  const auto cross = [&](GstClockTime pts) {
    GstBuffer* const buffer = OwnBuffer(1);
    buffer->pts = pts;
    buffer->duration = 40 * GST_MSECOND;
    GST_BUFFER_FLAG_SET(buffer, GST_VIDEO_BUFFER_FLAG_TFF);
    EXPECT_EQ(gst_harness_push(sink, buffer), GST_FLOW_OK);
    const Ref<GstBuffer> got = source.Pull();
    EXPECT_EQ(got->pts, pts);
    EXPECT_EQ(got->duration, 40 * GST_MSECOND);
    EXPECT_TRUE(GST_BUFFER_FLAG_IS_SET(got.get(), GST_VIDEO_BUFFER_FLAG_TFF));
    GstEvent* const event = gst_pad_get_sticky_event(source->sinkpad, GST_EVENT_SEGMENT, 0);
    GstSegment segment;
    gst_event_copy_segment(event, &segment);
    gst_event_unref(event);
    return std::pair(gst_segment_to_running_time(&segment, GST_FORMAT_TIME, pts) / GST_MSECOND,
                     GST_BUFFER_IS_DISCONT(got.get()));
  };
  // The harness's clock stands at 0.
  EXPECT_THAT(cross(5 * GST_SECOND), testing::Pair(0, true));
  EXPECT_THAT(cross(5040 * GST_MSECOND), testing::Pair(40, false));
  Flush(sink);
  EXPECT_THAT(cross(60 * GST_SECOND), testing::Pair(80, true));
  Flush(sink);
  EXPECT_THAT(cross(0), testing::Pair(120, true));
  EXPECT_TRUE(gst_caps_is_equal(Ref<GstCaps>(gst_pad_get_current_caps(source->sinkpad)).get(),
                                Ref<GstCaps>(gst_caps_from_string(caps.c_str())).get()));
}

}  // namespace
}  // namespace tensorbroker::test
