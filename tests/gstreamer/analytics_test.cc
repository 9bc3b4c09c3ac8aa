// The analytics meta of GStreamer 1.24 and later, to and from a frame's regions.

#include <gst/analytics/analytics.h>

#include "tests/gstreamer/stage.h"

namespace tensorbroker::test {
namespace {

class GStreamerAnalytics : public GStreamerTest {
 protected:
  static std::vector<RegionOfInterest> Regions() {
    return {{.label = "cat",
             .box = {-5, 2, 30, 40},
             .id = 7,
             .params = {"classification, label=(string)tabby, confidence=(double)0.5;"},
             .score = 0.75},
            {.params = {"classification, label=(string)indoors, confidence=(double)0.25;"}}};
  }

  // As an inference element would, with the same meaning as those regions.
  static void Detect(GstBuffer* buffer) {
    GstAnalyticsRelationMeta* const meta = gst_buffer_add_analytics_relation_meta(buffer);
    GstAnalyticsMtd cat, tabby, track, scene;
    gst_analytics_relation_meta_add_od_mtd(meta, g_quark_from_string("cat"), -5, 2, 30, 40, 0.75F,
                                           &cat);
    gst_analytics_relation_meta_add_one_cls_mtd(meta, 0.5F, g_quark_from_string("tabby"), &tabby);
    gst_analytics_relation_meta_add_tracking_mtd(meta, 7, 0, &track);
    gst_analytics_relation_meta_add_one_cls_mtd(meta, 0.25F, g_quark_from_string("indoors"),
                                                &scene);
    for (const guint related : {tabby.id, track.id})
      gst_analytics_relation_meta_set_relation(meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, cat.id,
                                               related);
  }

  // Leaves only the analytics meta to describe the regions.
  static void RemoveRegionMetas(GstBuffer* buffer) {
    while (GstMeta* meta = gst_buffer_get_meta(buffer, GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE))
      gst_buffer_remove_meta(buffer, meta);
  }
};

TEST_F(GStreamerAnalytics, DetectionsClassesAndTracksBecomeRegions) {
  const auto [frame, result] = Stage("identity", Detect).Next();
  EXPECT_TRUE(ShareMemory(frame, result));
  EXPECT_TRUE(Must(result.metadata()).regions == Regions());
}

TEST_F(GStreamerAnalytics, RegionsBecomeDetectionsClassesAndTracks) {
  const Frame result = Stage("identity", RemoveRegionMetas).Next({.regions = Regions()}).second;
  EXPECT_TRUE(Must(result.metadata()).regions == Regions());
}

TEST_F(GStreamerAnalytics, ARegionThatBothMetasDescribeCrossesOnce) {
  std::vector<RegionOfInterest> regions = Regions();
  regions.insert(regions.end(), 2, {.label = "dog", .box = {1.5, 2.25, 3, 4}, .class_id = 2});
  const Frame result = Stage("identity").Next({.regions = regions}).second;
  EXPECT_TRUE(Must(result.metadata()).regions == regions);
}

}  // namespace
}  // namespace tensorbroker::test
