// What a sink publishes of the buffers that a source gave.

#include "tests/gstreamer/stage.h"

namespace tensorbroker::test {
namespace {

class GStreamerForward : public GStreamerTest {};

TEST_F(GStreamerForward, ABufferThatNobodyWroteIsNotCopied) {
  Stage stage("queue ! videoconvert ! tee");
  for (int count = 0; count < 40; ++count) {  // More than any pool or window has.
    const auto [frame, result] = stage.Next({}, {.user_data = "mine"});
    ASSERT_TRUE(ShareMemory(frame, result)) << count;
    EXPECT_EQ(result.source(), frame.id());
    EXPECT_EQ(result.timestamp_ns(), frame.timestamp_ns());
    EXPECT_EQ(result.user_data(), "mine");
    EXPECT_TRUE(result.layout().image() == frame.layout().image());
  }
}

TEST_F(GStreamerForward, ABufferThatWasWrittenIsCopied) {
  bool writes = false;
  Stage stage("identity", [&writes](GstBuffer* buffer) {
    writes = !writes;
    if (writes) gst_buffer_memset(buffer, 0, 'x', 3);
  });
  for (const bool written : {true, false, true, false}) {
    const auto [frame, result] = stage.Next();
    EXPECT_EQ(ShareMemory(frame, result), !written);
    EXPECT_FALSE(PixelsOf(frame).starts_with("xxx"));
    EXPECT_TRUE(PixelsOf(result) ==
                (written ? "xxx" + PixelsOf(frame).substr(3) : PixelsOf(frame)));
    EXPECT_EQ(result.source(), frame.id());
  }
}

TEST_F(GStreamerForward, AConvertedBufferNamesItsSource) {
  Stage stage("videoconvert ! video/x-raw,format=RGB");
  const auto [frame, result] = stage.Next();
  EXPECT_EQ(result.layout().image()->format, PixelFormat::kRgb);
  EXPECT_EQ(result.source(), frame.id());
  EXPECT_EQ(result.timestamp_ns(), frame.timestamp_ns());
}

TEST_F(GStreamerForward, OtherCapsForTheSameBytesAreForwardedToo) {
  Stage stage("capssetter caps=video/x-raw,framerate=25/1");
  const auto [frame, result] = stage.Next();
  EXPECT_TRUE(ShareMemory(frame, result));
  EXPECT_THAT(result.layout().spec().name_table,
              testing::Contains("video/x-raw, framerate=(fraction)25/1"));
}

TEST_F(GStreamerForward, ACroppedPictureHasOnlyItsOwnPixels) {
  Stage stage("videocrop left=8 top=4");
  const auto [frame, result] = stage.Next();
  EXPECT_TRUE(PixelsOf(result) == PixelsOf(Must(frame.Crop({8, 4, 504, 252}))));
}

TEST_F(GStreamerForward, RegionsStayExactAndAnElementAddsItsOwn) {
  Stage stage("identity", [](GstBuffer* buffer) {
    gst_buffer_add_video_region_of_interest_meta(buffer, "dog", 1, 2, 3, 4);
  });
  const RegionOfInterest cat{
      .label = "cat", .box = {-1.5, 2.25, 30, 40}, .id = 3, .score = 0.75, .class_id = 0};
  const auto [frame, result] = stage.Next({.regions = {cat}});
  EXPECT_TRUE(ShareMemory(frame, result));
  EXPECT_TRUE(Must(result.metadata()) ==
              (FrameMetadata{.regions = {cat, {.label = "dog", .box = {1, 2, 3, 4}}}}));
}

TEST_F(GStreamerForward, ARegionIsScaledWithItsPicture) {
  Stage stage("videoscale ! video/x-raw,width=1024,height=512");
  const Frame result =
      stage.Next({.regions = {{.label = "cat", .box = {-1.5, 2.75, 30, 40}}}}).second;
  const FrameMetadata metadata = Must(result.metadata());
  ASSERT_EQ(metadata.regions.size(), 1);
  const auto [x, y, width, height] = metadata.regions[0].box;
  EXPECT_EQ(std::tuple(x, y, width, height), std::tuple(0, 4, 58, 82));
}

TEST_F(GStreamerForward, APacketIsForwardedIfTheSourceMayNotCopyIt) {
  const Harness encoder(
      "tensorbrokersink stream=packets sync=false async=false wait-for-subscribers=2");
  gst_harness_set_src_caps_str(encoder, "video/x-h264,width=8,height=8");
  Subscriber packets = Must(Connect().Subscribe("packets"));
  const Pipeline relay(
      "tensorbrokersrc stream=packets allow-copy=false ! "
      "tensorbrokersink stream=relayed sync=false async=false wait-for-subscribers=1");
  relay.Play();
  std::optional<Subscriber> results;
  for (const gsize bytes : {100'000, 10, 200'000}) {
    ASSERT_EQ(
        gst_harness_push(encoder, WithNoise(gst_buffer_new_allocate(nullptr, bytes, nullptr), 1)),
        GST_FLOW_OK);
    if (!results) results = Must(Connect().Subscribe("relayed"));
    const Frame packet = Must(packets.Receive(kPatience));
    const Frame result = Must(results->Receive(kPatience));
    EXPECT_TRUE(result.layout() == packet.layout() && PixelsOf(result) == PixelsOf(packet));
    EXPECT_EQ(result.source(), packet.id());
    EXPECT_TRUE(bytes == 10 || ShareMemory(packet, result));
  }
}

TEST_F(GStreamerForward, ASourceTakesAForwardedCropWithTensorsBesideIt) {
  const Client client = Connect();
  Publisher camera = Must(client.CreateStream("camera", {.layout = Nv12(512, 256)}));
  Publisher stage = Must(client.CreateStream("stage", {.layout = LayoutOf(Bytes(4))}));
  Subscriber frames = Must(client.Subscribe("camera"));
  const Harness source("tensorbrokersrc stream=stage");
  gst_harness_play(source);
  Must(stage.WaitForSubscribers(1, kPatience));
  PublishNoise(camera, 1);
  const Frame crop = Must(Must(frames.Receive(kPatience)).Crop({10, 20, 64, 32}));
  Loan beside = Must(stage.Acquire());
  Must(stage.Forward(crop, {.tensors = &beside}));
  EXPECT_TRUE(PixelsOf(source.Pull().get(), "video/x-raw,format=NV12,width=64,height=32") ==
              PixelsOf(crop));
}

}  // namespace
}  // namespace tensorbroker::test
