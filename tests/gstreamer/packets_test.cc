// What is not a picture: encoded streams, audio and bare bytes.

#include <gst/audio/audio.h>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

class GStreamerPackets : public GStreamerTest {
 protected:
  static Harness Sink(const std::string& caps, int subscribers = 1) {
    Harness sink(absl::StrCat(
        "tensorbrokersink stream=s sync=false async=false wait-for-subscribers=", subscribers));
    gst_harness_set_src_caps_str(sink, caps.c_str());
    return sink;
  }
  static Harness Source(const std::string& properties = "") {
    Harness source("tensorbrokersrc stream=s " + properties);
    gst_harness_play(source);
    return source;
  }
  static GstBuffer* Packet(const std::string& bytes, guint flags = 0) {
    GstBuffer* const buffer = gst_buffer_new_allocate(nullptr, bytes.size(), nullptr);
    if (!bytes.empty()) gst_buffer_fill(buffer, 0, bytes.data(), bytes.size());
    GST_BUFFER_FLAG_SET(buffer, flags);
    return buffer;
  }
  // What the source makes of a frame from a C++ publisher.
  static std::string ComplaintAbout(const std::string& caps) {
    const Harness source = Source();
    Publisher publisher = Must(Connect().CreateStream(
        "s", {.layout = {.tensors = {Bytes(8)}, .segments = {{"caps", 8, caps.size()}}},
              .wait = kPatience}));
    Must(publisher.WaitForSubscribers(1, kPatience));
    Loan loan = Must(publisher.Acquire());
    std::ranges::copy(caps, reinterpret_cast<char*>(Must(loan.bytes()).data()) + 8);
    Must(publisher.Publish(std::move(loan)));
    return source.Complaint();
  }
};

TEST_F(GStreamerPackets, SizesFlagsAndTimesCross) {
  for (const char* properties : {"", "allow-copy=false"}) {
    ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 0; }));
    const Harness sink = Sink("video/x-h264,stream-format=avc,codec_data=(buffer)0142c01e");
    const Harness source = Source(properties);
    GstClockTime dts = GST_SECOND;
    for (const size_t size : {1, 0, 1500, 1500, 300000, 7}) {
      std::string bytes(size, 0);
      FillNoise(bytes.data(), size, size);
      const guint flags = size == 1500 ? GST_BUFFER_FLAG_DELTA_UNIT : GST_BUFFER_FLAG_MARKER;
      GstBuffer* const sent = Packet(bytes, flags);
      sent->dts = ++dts;
      sent->pts = dts + size;
      sent->offset_end = 77;
      ASSERT_EQ(gst_harness_push(sink, sent), GST_FLOW_OK);
      const Ref<GstBuffer> got = source.Pull();
      EXPECT_TRUE(BytesOf(got.get()) == bytes);
      EXPECT_EQ(GST_BUFFER_FLAGS(got.get()) & (GST_BUFFER_FLAG_DELTA_UNIT | GST_BUFFER_FLAG_MARKER),
                flags);
      EXPECT_EQ(std::tuple(got->dts, got->pts, got->offset_end), std::tuple(dts, dts + size, 77));
    }
    EXPECT_TRUE(source.HasCaps("video/x-h264,codec_data=(buffer)0142c01e"));
    EXPECT_EQ(sink.Complaint(absl::ZeroDuration()), "");
  }
}

TEST_F(GStreamerPackets, AudioIsATypedTensor) {
  const Harness sink = Sink("audio/x-raw,format=S16LE,layout=interleaved,rate=8000,channels=2", 2);
  Subscriber subscriber = Must(Connect().Subscribe("s"));
  const Harness source = Source();
  const auto cross = [&](GstBuffer* buffer) {
    EXPECT_EQ(gst_harness_push(sink, buffer), GST_FLOW_OK);
    return Must(subscriber.Receive(kPatience));
  };
  EXPECT_EQ(cross(Packet("aAbBcCdDeEfF")).layout().ToString(), "int16[3,2]");
  EXPECT_EQ(BytesOf(source.Pull().get()), "aAbBcCdDeEfF");
  gst_harness_set_src_caps_str(sink,
                               "audio/x-raw,format=S24LE,layout=interleaved,rate=8000,channels=2");
  EXPECT_EQ(cross(Packet("aAbBcCdDeEfF")).layout().ToString(), "uint8[2,2,3]");
  source.Pull();

  // Planes with a gap between them, as clipping leaves.
  const char* const planar = "audio/x-raw,format=U8,layout=non-interleaved,rate=8000,channels=2";
  gst_harness_set_src_caps_str(sink, planar);
  GstAudioInfo info;
  ASSERT_TRUE(gst_audio_info_from_caps(&info, Ref<GstCaps>(gst_caps_from_string(planar)).get()));
  GstBuffer* const planes = Packet(".abc.def");
  gsize offsets[] = {1, 5};
  gst_buffer_add_audio_meta(planes, &info, 3, offsets);
  EXPECT_EQ(cross(planes).layout().ToString(), "uint8[2,3]");
  const Ref<GstBuffer> got = source.Pull();
  EXPECT_EQ(BytesOf(got.get()), "abcdef");
  EXPECT_EQ(gst_buffer_get_audio_meta(got.get())->offsets[1], 3);
}

TEST_F(GStreamerPackets, ALateSourceStartsWithTheHeadersAndAKeyFrame) {
  const Harness sink = Sink("video/x-flv,streamheader=(buffer)<6831,6832>", 0);
  ASSERT_EQ(gst_harness_push(sink, Packet("early key")), GST_FLOW_OK);
  const Harness source = Source();
  const Harness eager = Source("wait-for-keyframe=false");
  ASSERT_TRUE(Eventually([&] { return daemon_.Streams().streams(0).subscribers_size() == 2; }));
  Must(Connect().Subscribe("s"));  // Once this has been admitted, so have they.
  gst_harness_push(sink, Packet("delta", GST_BUFFER_FLAG_DELTA_UNIT));
  gst_harness_push(sink, Packet("key"));
  gst_harness_push(sink, Packet("next", GST_BUFFER_FLAG_DELTA_UNIT));
  for (const char* expected : {"h1", "h2", "key", "next"})
    EXPECT_EQ(BytesOf(source.Pull().get()), expected);
  for (const char* expected : {"h1", "h2", "delta"})
    EXPECT_EQ(BytesOf(eager.Pull().get()), expected);
}

TEST_F(GStreamerPackets, ABurstFitsTheDefaultWindowAndALossIsSaid) {
  const Harness sink = Sink("video/mpegts");
  const Harness source = Source("max-held=1 allow-copy=false");
  gst_harness_push(sink, Packet("first"));
  for (const int burst : {256, 257}) {
    Ref<GstBuffer> held = source.Pull();  // Meanwhile the source can take nothing.
    for (int count = 0; count < burst; ++count) gst_harness_push(sink, Packet(absl::StrCat(count)));
    held.reset();
    for (int count = burst - 256; count < burst - 1; ++count)
      ASSERT_EQ(BytesOf(source.Pull().get()), absl::StrCat(count));
  }
  EXPECT_TRUE(
      Eventually([&] { return absl::StrContains(source.Complaint(), "raise the sink's depth"); }));
}

TEST_F(GStreamerPackets, ALateSourceSkipsKeyFramesFromBeforeItsStart) {
  const Harness sink = Sink("video/x-h264", 0);
  gst_harness_use_systemclock(sink);
  gst_element_set_base_time(sink->element, 0);
  const auto push = [&sink](const char* name, int64_t captured) {
    GstBuffer* const key = Packet(name);
    key->pts = captured;
    gst_harness_push(sink, key);
  };
  const int64_t before = MonotonicNanos();
  push("unseen", before);
  const Pipeline viewer("tensorbrokersrc stream=s ! appsink name=out sync=false");
  viewer.Play();
  ASSERT_TRUE(Eventually([&] { return daemon_.Streams().streams(0).subscribers_size() == 1; }));
  Must(Connect().Subscribe("s"));
  push("stale", before + 1);
  push("fresh", MonotonicNanos());
  EXPECT_EQ(BytesOf(gst_sample_get_buffer(viewer.Pull("out").get())), "fresh");
}

TEST_F(GStreamerPackets, CapsCrossUpToTheirLimit) {
  const auto caps_of = [](size_t bytes) {
    const std::string start = "application/x-large, data=(buffer)";
    return start + absl::BytesToHexString(std::string(bytes - start.size(), 'x'));
  };
  const Harness sink = Sink(caps_of(65536));
  const Harness source = Source();
  ASSERT_EQ(gst_harness_push(sink, Packet("x")), GST_FLOW_OK);
  source.Pull();
  EXPECT_TRUE(source.HasCaps(caps_of(65536)));
  gst_harness_push_event(
      sink, gst_event_new_caps(Ref<GstCaps>(gst_caps_from_string(caps_of(65537).c_str())).get()));
  EXPECT_THAT(sink.Complaint(), HasSubstr("65537 bytes or more, and the limit is 65536"));
}

TEST_F(GStreamerPackets, APeersCapsAreNotTrusted) {
  EXPECT_THAT(ComplaintAbout("a/b, c=" + std::string(60000, '<')), HasSubstr("1024 brackets"));
  EXPECT_THAT(ComplaintAbout(std::string(200000, 'a')), HasSubstr("the limit is 65536"));
  EXPECT_THAT(ComplaintAbout("video/x-raw(memory:GLMemory)"), HasSubstr("system memory"));
  EXPECT_THAT(ComplaintAbout("a/b, c=[1,2]"), HasSubstr("not fixed"));
  EXPECT_THAT(ComplaintAbout("video/x-raw,format=AYUV,width=64,height=64"),
              HasSubstr("a frame has 8 bytes, and its caps need 16384"));
}

}  // namespace
}  // namespace tensorbroker::test
