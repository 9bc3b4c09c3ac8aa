#include "client/gstreamer/metas.h"

#include <gst/video/video.h>

#include <algorithm>
#include <cmath>

#include "client/gstreamer/analytics.h"
#include "client/gstreamer/clock.h"
#include "client/gstreamer/peer_text.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

// A param with what a region has and its meta has no field for. The sink takes it off again.
constexpr char kExactParam[] = "tensorbroker";

// The whole pixels that a box touches, right of and below 0.
Rectangle PixelsOf(const Rectangle& box) {
  const auto pixel = [](double place) { return std::clamp<double>(place, 0, G_MAXINT); };
  const double x = pixel(std::floor(box.x)), y = pixel(std::floor(box.y));
  return {x, y, pixel(std::ceil(box.x + box.width)) - x, pixel(std::ceil(box.y + box.height)) - y};
}

Rectangle BoxOf(guint x, guint y, guint width, guint height) {
  return {static_cast<double>(x), static_cast<double>(y), static_cast<double>(width),
          static_cast<double>(height)};
}

// `score` and `class_id` are the names of those fields in `param`.
void ReadScore(const GstStructure* param, const char* score, const char* class_id,
               RegionOfInterest& region) {
  if (double value = 0; gst_structure_get_double(param, score, &value) && std::isfinite(value))
    region.score = value;
  if (int value = 0; gst_structure_get_int(param, class_id, &value)) region.class_id = value;
}

void ReadExactParam(const GstStructure* param, RegionOfInterest& region) {
  ReadScore(param, "score", "class-id", region);
  Rectangle box;
  // An element that scales or moves the region changes only its meta's own fields.
  if (gst_structure_get(param, "x", G_TYPE_DOUBLE, &box.x, "y", G_TYPE_DOUBLE, &box.y, "width",
                        G_TYPE_DOUBLE, &box.width, "height", G_TYPE_DOUBLE, &box.height, nullptr) &&
      PixelsOf(box) == region.box)
    region.box = box;
}

GstStructure* NewExactParam(const RegionOfInterest& region) {
  const auto& [x, y, width, height] = region.box;
  GstStructure* const param =
      gst_structure_new(kExactParam, "x", G_TYPE_DOUBLE, x, "y", G_TYPE_DOUBLE, y, "width",
                        G_TYPE_DOUBLE, width, "height", G_TYPE_DOUBLE, height, nullptr);
  if (region.score) gst_structure_set(param, "score", G_TYPE_DOUBLE, *region.score, nullptr);
  if (region.class_id) gst_structure_set(param, "class-id", G_TYPE_INT, *region.class_id, nullptr);
  return param;
}

RegionOfInterest ReadRegion(const GstVideoRegionOfInterestMeta& meta) {
  RegionOfInterest region = {.label = meta.roi_type == 0 ? "" : g_quark_to_string(meta.roi_type),
                             .box = BoxOf(meta.x, meta.y, meta.w, meta.h),
                             .id = meta.id,
                             .parent_id = meta.parent_id};
  for (const GList* param = meta.params; param != nullptr; param = param->next) {
    const auto* const fields = static_cast<GstStructure*>(param->data);
    if (gst_structure_has_name(fields, kExactParam)) {
      ReadExactParam(fields, region);
      continue;
    }
    if (gst_structure_has_name(fields, "detection"))
      ReadScore(fields, "confidence", "label_id", region);  // As DL Streamer's.
    region.params.push_back(TakeString(gst_structure_to_string(fields)));
  }
  return region;
}

absl::Status AddRegion(GstBuffer* buffer, const RegionOfInterest& region) {
  TB_ASSIGN_OR_RETURN(const GQuark label, Intern(region.label));
  const Rectangle box = PixelsOf(region.box);
  GstVideoRegionOfInterestMeta* const meta = gst_buffer_add_video_region_of_interest_meta_id(
      buffer, label, static_cast<guint>(box.x), static_cast<guint>(box.y),
      static_cast<guint>(box.width), static_cast<guint>(box.height));
  meta->id = region.id;
  meta->parent_id = region.parent_id;
  for (const std::string& text : region.params) {
    Ref<GstStructure> param = ParsePeerStructure(text);
    if (param == nullptr)
      param.reset(gst_structure_new("param", "text", G_TYPE_STRING, text.c_str(), nullptr));
    gst_video_region_of_interest_meta_add_param(meta, param.release());
  }
  if (region.score || region.class_id || box != region.box)
    gst_video_region_of_interest_meta_add_param(meta, NewExactParam(region));
  return AddAnalytics(buffer, region, label);
}

void AddCrop(GstBuffer* buffer, const Rectangle& wanted, const GstCaps* caps) {
  const Rectangle box = PixelsOf(wanted);
  const auto side = [caps](const char* name) -> guint {
    int pixels = G_MAXINT;
    if (caps != nullptr) gst_structure_get_int(gst_caps_get_structure(caps, 0), name, &pixels);
    return std::max(pixels, 0);
  };
  GstVideoCropMeta* const crop = gst_buffer_add_video_crop_meta(buffer);
  crop->x = std::min(static_cast<guint>(box.x), side("width"));
  crop->y = std::min(static_cast<guint>(box.y), side("height"));
  crop->width = std::min(static_cast<guint>(box.width), side("width") - crop->x);
  crop->height = std::min(static_cast<guint>(box.height), side("height") - crop->y);
}

}  // namespace

FrameMetadata ReadMetas(GstBuffer* buffer) {
  FrameMetadata metadata;
  gpointer state = nullptr;
  while (const GstMeta* const meta = gst_buffer_iterate_meta(buffer, &state)) {
    const GType api = meta->info->api;
    if (api == GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE) {
      metadata.regions.push_back(
          ReadRegion(*reinterpret_cast<const GstVideoRegionOfInterestMeta*>(meta)));
    } else if (api == GST_VIDEO_CROP_META_API_TYPE) {
      const auto& crop = *reinterpret_cast<const GstVideoCropMeta*>(meta);
      metadata.crop = BoxOf(crop.x, crop.y, crop.width, crop.height);
    } else if (api == GST_REFERENCE_TIMESTAMP_META_API_TYPE) {
      const auto& time = *reinterpret_cast<const GstReferenceTimestampMeta*>(meta);
      if (gst_caps_is_subset(time.reference, MonotonicReference())) continue;
      metadata.timestamps.push_back(
          {TakeString(gst_caps_to_string(time.reference)), time.timestamp});
      if (GST_CLOCK_TIME_IS_VALID(time.duration))
        metadata.timestamps.back().duration_ns = time.duration;
    }
  }
  ReadAnalytics(buffer, metadata.regions);
  return metadata;
}

absl::Status AddMetas(GstBuffer* buffer, const FrameMetadata& metadata, const GstCaps* caps) {
  for (const RegionOfInterest& region : metadata.regions)
    TB_RETURN_IF_ERROR(AddRegion(buffer, region));
  if (metadata.crop) AddCrop(buffer, *metadata.crop, caps);
  for (const ReferenceTimestamp& time : metadata.timestamps) {
    const absl::StatusOr<Ref<GstCaps>> clock = ParsePeerCaps(time.clock);
    if (!clock.ok() || !GST_CLOCK_TIME_IS_VALID(time.timestamp_ns)) {
      return absl::InvalidArgumentError(
          "a reference timestamp needs a time, and a clock that is caps, such as timestamp/x-ntp");
    }
    gst_buffer_add_reference_timestamp_meta(buffer, clock->get(), time.timestamp_ns,
                                            time.duration_ns.value_or(GST_CLOCK_TIME_NONE));
  }
  return absl::OkStatus();
}

}  // namespace tensorbroker::gst
