// Regions of interest, crops and reference timestamps, between pipelines and C++.

#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

class GStreamerMetas : public GStreamerTest {
 protected:
  static Harness Sink(const std::string& properties) {
    Harness sink("tensorbrokersink stream=video sync=false async=false " + properties);
    gst_harness_set_src_caps_str(sink, "video/x-raw,format=GRAY8,width=8,height=8,framerate=30/1");
    return sink;
  }
  static GstBuffer* WithRegions(int count) {
    GstBuffer* const buffer = WithNoise(gst_buffer_new_allocate(nullptr, 64, nullptr), 1);
    for (int id = 0; id < count; ++id) {
      auto* const region =
          gst_buffer_add_video_region_of_interest_meta(buffer, "person", id, 2, 3, 4);
      region->id = id;
      region->parent_id = -1;
      gst_video_region_of_interest_meta_add_param(
          region, gst_structure_new("detection", "confidence", G_TYPE_DOUBLE, 0.5, nullptr));
    }
    return buffer;
  }
};

TEST_F(GStreamerMetas, AsManyAsAllowedReachAPipelineAndAProgram) {
  const Harness sink = Sink("wait-for-subscribers=2");
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  const Harness source("tensorbrokersrc stream=video");
  gst_harness_play(source);
  const Ref<GstCaps> ntp(gst_caps_from_string("timestamp/x-ntp, host=a"));
  GstBuffer* const sent = WithRegions(254);
  gst_buffer_add_reference_timestamp_meta(sent, ntp.get(), 123, 45);
  gst_buffer_add_video_crop_meta(sent)->width = 5;
  ASSERT_EQ(gst_harness_push(sink, sent), GST_FLOW_OK);

  const FrameMetadata metadata = Must(Must(subscriber.Receive(kPatience)).metadata());
  ASSERT_EQ(metadata.size(), 256);
  EXPECT_TRUE(metadata.regions[253] ==
              (RegionOfInterest{
                  "person", {253, 2, 3, 4}, 253, -1, {"detection, confidence=(double)0.5;"}, 0.5}));
  EXPECT_TRUE(metadata.timestamps[0] ==
              (ReferenceTimestamp{"timestamp/x-ntp, host=(string)a", 123, 45}));

  const Ref<GstBuffer> got = source.Pull();
  EXPECT_EQ(gst_buffer_get_n_meta(got.get(), GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE), 254);
  auto* const last = gst_buffer_get_video_region_of_interest_meta_id(got.get(), 253);
  EXPECT_EQ(std::tuple(last->roi_type, last->x, last->h, last->parent_id),
            std::tuple(g_quark_from_string("person"), 253, 4, -1));
  EXPECT_TRUE(gst_structure_has_field_typed(
      gst_video_region_of_interest_meta_get_param(last, "detection"), "confidence", G_TYPE_DOUBLE));
  EXPECT_EQ(gst_buffer_get_reference_timestamp_meta(got.get(), ntp.get())->duration, 45);
  EXPECT_EQ(gst_buffer_get_video_crop_meta(got.get())->width, 5);
}

TEST_F(GStreamerMetas, OneMoreIsAnErrorUnlessNoneAreToCross) {
  EXPECT_EQ(gst_harness_push(Sink("metadata-bytes=0"), WithRegions(257)), GST_FLOW_OK);
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 0; }));
  const Harness sink = Sink("");
  EXPECT_EQ(gst_harness_push(sink, WithRegions(257)), GST_FLOW_ERROR);
  EXPECT_THAT(sink.Complaint(), HasSubstr("copying"));
  EXPECT_THAT(sink.Complaint(), AllOf(HasSubstr("the limit is 256"), HasSubstr("metadata-bytes")));
}

TEST_F(GStreamerMetas, APeersCropStaysInThePictureAndItsParamsMayBeAnyText) {
  const Harness source("tensorbrokersrc stream=video");
  gst_harness_play(source);
  Publisher publisher =
      Must(Connect().CreateStream("video", {.layout = Gray8(8, 8), .metadata_bytes = 65536}));
  Must(publisher.WaitForSubscribers(1, kPatience));
  const auto publish = [&publisher](const FrameMetadata& metadata) {
    Loan loan = Must(publisher.Acquire());
    Must(loan.SetMetadata(metadata));
    Must(publisher.Publish(std::move(loan)));
  };
  publish({.regions = {{.params = {"a, b=" + std::string(60000, '{')}}},
           .crop = {{6, 99, UINT32_MAX, 1}}});
  const Ref<GstBuffer> got = source.Pull();
  const GstVideoCropMeta* const crop = gst_buffer_get_video_crop_meta(got.get());
  EXPECT_EQ(std::tuple(crop->x, crop->y, crop->width, crop->height), std::tuple(6, 8, 2, 0));
  EXPECT_NE(gst_video_region_of_interest_meta_get_param(
                gst_buffer_get_video_region_of_interest_meta_id(got.get(), 0), "param"),
            nullptr);
  publish({.regions = {{.label = std::string(1025, 'x')}}});
  EXPECT_THAT(source.Complaint(), HasSubstr("labels, of up to 1024 bytes"));
}

}  // namespace
}  // namespace tensorbroker::test
