#include "client/gstreamer/analytics.h"

#include <gst/analytics/analytics.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "client/gstreamer/peer_text.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {

namespace {

constexpr char kClassParam[] = "classification";

const char* TextOf(GQuark quark) { return quark == 0 ? "" : g_quark_to_string(quark); }

// The whole pixels that a box touches.
Rectangle Rounded(const Rectangle& box) {
  const auto pixel = [](double place) {
    constexpr double kFarthest = G_MAXINT / 2.0;  // So that a width fits a gint too.
    return std::trunc(std::clamp(place, -kFarthest, kFarthest));
  };
  const double x = pixel(std::floor(box.x)), y = pixel(std::floor(box.y));
  return {x, y, pixel(std::ceil(box.x + box.width)) - x, pixel(std::ceil(box.y + box.height)) - y};
}

// Whether two boxes cover the same part of a picture. An element that scales a region's meta and
// its detection rounds each by itself.
bool IsSameBox(const Rectangle& one, const Rectangle& other) {
  const auto near = [](double a, double b) {
    constexpr double kMostRounding = 2;
    return std::abs(std::max(a, 0.0) - std::max(b, 0.0)) <= kMostRounding;
  };
  return near(one.x, other.x) && near(one.x + one.width, other.x + other.width) &&
         near(one.y, other.y) && near(one.y + one.height, other.y + other.height);
}

void AddParam(const GstStructure* param, RegionOfInterest& region) {
  std::string text = TakeString(gst_structure_to_string(param));
  if (std::ranges::count(region.params, text) == 0) region.params.push_back(std::move(text));
}

void ReadClasses(GstAnalyticsClsMtd& classes, RegionOfInterest& region) {
  for (gsize index = 0; index < gst_analytics_cls_mtd_get_length(&classes); ++index) {
    const Ref<GstStructure> param(gst_structure_new(
        kClassParam, "label", G_TYPE_STRING,
        TextOf(gst_analytics_cls_mtd_get_quark(&classes, index)), "confidence", G_TYPE_DOUBLE,
        static_cast<double>(gst_analytics_cls_mtd_get_level(&classes, index)), nullptr));
    AddParam(param.get(), region);
  }
}

RegionOfInterest ReadDetection(GstAnalyticsODMtd& object) {
  gint x = 0, y = 0, width = 0, height = 0;
  gfloat score = 0;
  gst_analytics_od_mtd_get_location(&object, &x, &y, &width, &height, &score);
  return {
      .label = TextOf(gst_analytics_od_mtd_get_obj_type(&object)),
      .box = {static_cast<double>(x), static_cast<double>(y),
              static_cast<double>(std::max(width, 0)), static_cast<double>(std::max(height, 0))},
      .score = score >= 0 && std::isfinite(score) ? std::optional<double>(score) : std::nullopt};
}

// Finds the region that a detection repeats, each only once, or else adds the detection.
class RegionMatcher {
 public:
  explicit RegionMatcher(std::vector<RegionOfInterest>& regions)
      : regions_(regions), unmatched_(regions.size()) {
    std::iota(unmatched_.begin(), unmatched_.end(), 0);
  }

  RegionOfInterest& RegionFor(const RegionOfInterest& detection) {
    const auto found = std::ranges::find_if(unmatched_, [&](size_t index) {
      return regions_[index].label == detection.label &&
             IsSameBox(regions_[index].box, detection.box);
    });
    if (found == unmatched_.end()) return regions_.emplace_back(detection);
    RegionOfInterest& region = regions_[*found];
    unmatched_.erase(found);
    if (!region.score) region.score = detection.score;
    return region;
  }

 private:
  std::vector<RegionOfInterest>& regions_;
  std::vector<size_t> unmatched_;
};

// Adds one classification with each class of the region's params, and gives its id.
absl::StatusOr<std::optional<guint>> AddClasses(GstAnalyticsRelationMeta* meta,
                                                const RegionOfInterest& region) {
  std::vector<gfloat> levels;
  std::vector<GQuark> names;
  for (const std::string& text : region.params) {
    const Ref<GstStructure> param =
        text.starts_with(kClassParam) ? ParsePeerStructure(text) : nullptr;
    const char* const name =
        param != nullptr ? gst_structure_get_string(param.get(), "label") : nullptr;
    double level = 0;
    if (name == nullptr || !gst_structure_get_double(param.get(), "confidence", &level)) continue;
    TB_ASSIGN_OR_RETURN(names.emplace_back(), Intern(name));
    levels.push_back(static_cast<gfloat>(level));
  }
  GstAnalyticsClsMtd classes = {};
  if (names.empty() || !gst_analytics_relation_meta_add_cls_mtd(meta, names.size(), levels.data(),
                                                                names.data(), &classes))
    return std::nullopt;
  return classes.id;
}

}  // namespace

void ReadAnalytics(GstBuffer* buffer, std::vector<RegionOfInterest>& regions) {
  GstAnalyticsRelationMeta* const meta = gst_buffer_get_analytics_relation_meta(buffer);
  if (meta == nullptr) return;
  RegionMatcher matcher(regions);
  std::vector<guint> classes_of_objects;
  gpointer state = nullptr;
  for (GstAnalyticsODMtd object = {}; gst_analytics_relation_meta_iterate(
           meta, &state, gst_analytics_od_mtd_get_mtd_type(), &object);) {
    RegionOfInterest& region = matcher.RegionFor(ReadDetection(object));
    gpointer among = nullptr;
    for (GstAnalyticsMtd related = {}; gst_analytics_relation_meta_get_direct_related(
             meta, object.id, GST_ANALYTICS_REL_TYPE_ANY, GST_ANALYTICS_MTD_TYPE_ANY, &among,
             &related);) {
      const GstAnalyticsMtdType type = gst_analytics_mtd_get_mtd_type(&related);
      if (type == gst_analytics_cls_mtd_get_mtd_type()) {
        ReadClasses(related, region);
        classes_of_objects.push_back(related.id);
      } else if (guint64 id = 0;
                 type == gst_analytics_tracking_mtd_get_mtd_type() &&
                 gst_analytics_tracking_mtd_get_info(&related, &id, nullptr, nullptr, nullptr)) {
        region.id = static_cast<int32_t>(id);
      }
    }
  }
  state = nullptr;
  for (GstAnalyticsClsMtd classes = {}; gst_analytics_relation_meta_iterate(
           meta, &state, gst_analytics_cls_mtd_get_mtd_type(), &classes);) {
    if (std::ranges::count(classes_of_objects, classes.id) == 0)
      ReadClasses(classes, matcher.RegionFor({}));
  }
}

absl::Status AddAnalytics(GstBuffer* buffer, const RegionOfInterest& region, GQuark label) {
  GstAnalyticsRelationMeta* meta = gst_buffer_get_analytics_relation_meta(buffer);
  if (meta == nullptr) meta = gst_buffer_add_analytics_relation_meta(buffer);
  TB_ASSIGN_OR_RETURN(const std::optional<guint> classes, AddClasses(meta, region));
  const Rectangle box = Rounded(region.box);
  if (label == 0 && box == Rectangle()) return absl::OkStatus();  // It is the whole picture's.
  GstAnalyticsODMtd object = {};
  if (!gst_analytics_relation_meta_add_od_mtd(
          meta, label, static_cast<gint>(box.x), static_cast<gint>(box.y),
          static_cast<gint>(box.width), static_cast<gint>(box.height),
          static_cast<gfloat>(region.score.value_or(-1)), &object))
    return absl::InternalError("GStreamer refused a detection");
  const auto relate = [&](guint other) {
    gst_analytics_relation_meta_set_relation(meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, object.id,
                                             other);
  };
  if (classes) relate(*classes);
  if (GstAnalyticsTrackingMtd track = {};
      region.id > 0 && gst_analytics_relation_meta_add_tracking_mtd(
                           meta, static_cast<guint64>(region.id), GST_CLOCK_TIME_NONE, &track))
    relate(track.id);
  return absl::OkStatus();
}

}  // namespace tensorbroker::gst
