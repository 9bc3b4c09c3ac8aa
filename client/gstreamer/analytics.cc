#include "client/gstreamer/analytics.h"

#include <gst/analytics/analytics.h>

#include <algorithm>
#include <cmath>

#include "client/gstreamer/peer_text.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {

namespace {

constexpr char kClassParam[] = "classification";
constexpr auto kAnyRelation = static_cast<GstAnalyticsRelTypes>(GST_ANALYTICS_REL_TYPE_ANY);

const char* TextOf(GQuark quark) { return quark == 0 ? "" : g_quark_to_string(quark); }

// The box in the whole pixels of a detection.
Rectangle Rounded(const Rectangle& box) {
  const auto round = [](double value) {
    return std::clamp<double>(std::round(value), G_MININT, G_MAXINT);
  };
  return {round(box.x), round(box.y), round(box.width), round(box.height)};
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

}  // namespace

void ReadAnalytics(GstBuffer* buffer, std::vector<RegionOfInterest>& regions) {
  GstAnalyticsRelationMeta* const meta = gst_buffer_get_analytics_relation_meta(buffer);
  if (meta == nullptr) return;
  std::vector<guint> of_objects;  // The classifications that are.
  std::vector<RegionOfInterest> known = std::exchange(regions, {});
  std::vector<bool> matched(known.size());
  std::vector<RegionOfInterest> added;
  const auto region_like = [&](const RegionOfInterest& read) -> RegionOfInterest& {
    for (size_t index = 0; index < known.size(); ++index) {
      if (matched[index] || known[index].label != read.label ||
          Rounded(known[index].box) != read.box)
        continue;
      matched[index] = true;
      return known[index];
    }
    return added.emplace_back(read);
  };
  gpointer state = nullptr;
  for (GstAnalyticsODMtd object; gst_analytics_relation_meta_iterate(
           meta, &state, gst_analytics_od_mtd_get_mtd_type(), &object);) {
    gint x = 0, y = 0, width = 0, height = 0;
    gfloat score = 0;
    gst_analytics_od_mtd_get_location(&object, &x, &y, &width, &height, &score);
    RegionOfInterest& region = region_like(
        {.label = TextOf(gst_analytics_od_mtd_get_obj_type(&object)),
         .box = {static_cast<double>(x), static_cast<double>(y),
                 static_cast<double>(std::max(width, 0)), static_cast<double>(std::max(height, 0))},
         .score =
             score >= 0 && std::isfinite(score) ? std::optional<double>(score) : std::nullopt});
    gpointer among = nullptr;
    for (GstAnalyticsMtd related; gst_analytics_relation_meta_get_direct_related(
             meta, object.id, kAnyRelation, GST_ANALYTICS_MTD_TYPE_ANY, &among, &related);) {
      const GstAnalyticsMtdType type = gst_analytics_mtd_get_mtd_type(&related);
      if (type == gst_analytics_cls_mtd_get_mtd_type()) {
        ReadClasses(related, region);
        of_objects.push_back(related.id);
      } else if (guint64 id = 0;
                 type == gst_analytics_tracking_mtd_get_mtd_type() &&
                 gst_analytics_tracking_mtd_get_info(&related, &id, nullptr, nullptr, nullptr)) {
        region.id = static_cast<int32_t>(id);
      }
    }
  }
  state = nullptr;
  for (GstAnalyticsClsMtd classes; gst_analytics_relation_meta_iterate(
           meta, &state, gst_analytics_cls_mtd_get_mtd_type(), &classes);) {
    if (std::ranges::count(of_objects, classes.id) == 0) ReadClasses(classes, region_like({}));
  }
  regions = std::move(known);
  regions.insert(regions.end(), added.begin(), added.end());
}

absl::Status AddAnalytics(GstBuffer* buffer, const RegionOfInterest& region, GQuark label) {
  GstAnalyticsRelationMeta* meta = gst_buffer_get_analytics_relation_meta(buffer);
  if (meta == nullptr) meta = gst_buffer_add_analytics_relation_meta(buffer);
  GstAnalyticsODMtd object;
  const Rectangle box = Rounded(region.box);
  const bool is_object = (label != 0 || box != Rectangle()) &&
                         gst_analytics_relation_meta_add_od_mtd(
                             meta, label, static_cast<gint>(box.x), static_cast<gint>(box.y),
                             static_cast<gint>(box.width), static_cast<gint>(box.height),
                             static_cast<gfloat>(region.score.value_or(-1)), &object);
  const auto relate = [&](const GstAnalyticsMtd& other) {
    if (is_object)
      gst_analytics_relation_meta_set_relation(meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, object.id,
                                               other.id);
  };
  if (GstAnalyticsTrackingMtd track;
      is_object && region.id > 0 &&
      gst_analytics_relation_meta_add_tracking_mtd(meta, region.id, GST_CLOCK_TIME_NONE, &track))
    relate(track);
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
  if (GstAnalyticsClsMtd classes;
      !names.empty() && gst_analytics_relation_meta_add_cls_mtd(meta, names.size(), levels.data(),
                                                                names.data(), &classes))
    relate(classes);
  return absl::OkStatus();
}

}  // namespace tensorbroker::gst
