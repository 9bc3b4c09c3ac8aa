#include "client/gstreamer/metas.h"

#include <gst/video/video.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/str_format.h"
#include "client/gstreamer/clock.h"
#include "client/gstreamer/peer_text.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

// GLib keeps each label for the life of the process.
constexpr int kMostLabels = 65536;
constexpr size_t kMostLabelBytes = 1024;

RegionOfInterest ReadRegion(const GstVideoRegionOfInterestMeta& meta) {
  RegionOfInterest region = {.label = meta.roi_type == 0 ? "" : g_quark_to_string(meta.roi_type),
                             .box = {meta.x, meta.y, meta.w, meta.h},
                             .id = meta.id,
                             .parent_id = meta.parent_id};
  for (const GList* param = meta.params; param != nullptr; param = param->next) {
    region.params.push_back(
        TakeString(gst_structure_to_string(static_cast<GstStructure*>(param->data))));
  }
  return region;
}

absl::StatusOr<GQuark> Intern(const std::string& label) {
  static std::atomic<int64_t> added = 0;
  if (label.empty()) return 0;
  if (const GQuark known = g_quark_try_string(label.c_str())) return known;
  if (label.size() > kMostLabelBytes || ++added > kMostLabels) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("a process takes %d different labels, of up to %d bytes; put what varies "
                        "in a region's params",
                        kMostLabels, kMostLabelBytes));
  }
  return g_quark_from_string(label.c_str());
}

absl::Status AddRegion(GstBuffer* buffer, const RegionOfInterest& region) {
  TB_ASSIGN_OR_RETURN(const GQuark label, Intern(region.label));
  const auto& [x, y, width, height] = region.box;
  GstVideoRegionOfInterestMeta* const meta =
      gst_buffer_add_video_region_of_interest_meta_id(buffer, label, x, y, width, height);
  meta->id = region.id;
  meta->parent_id = region.parent_id;
  for (const std::string& text : region.params) {
    Ref<GstStructure> param = ParsePeerStructure(text);
    if (param == nullptr)
      param.reset(gst_structure_new("param", "text", G_TYPE_STRING, text.c_str(), nullptr));
    gst_video_region_of_interest_meta_add_param(meta, param.release());
  }
  return absl::OkStatus();
}

void AddCrop(GstBuffer* buffer, const Rectangle& box, const GstCaps* caps) {
  const auto side = [caps](const char* name) -> guint {
    int pixels = G_MAXINT;
    if (caps != nullptr) gst_structure_get_int(gst_caps_get_structure(caps, 0), name, &pixels);
    return std::max(pixels, 0);
  };
  GstVideoCropMeta* const crop = gst_buffer_add_video_crop_meta(buffer);
  crop->x = std::min(box.x, side("width"));
  crop->y = std::min(box.y, side("height"));
  crop->width = std::min(box.width, side("width") - crop->x);
  crop->height = std::min(box.height, side("height") - crop->y);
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
      metadata.crop = {crop.x, crop.y, crop.width, crop.height};
    } else if (api == GST_REFERENCE_TIMESTAMP_META_API_TYPE) {
      const auto& time = *reinterpret_cast<const GstReferenceTimestampMeta*>(meta);
      if (gst_caps_is_subset(time.reference, MonotonicReference())) continue;
      metadata.timestamps.push_back(
          {TakeString(gst_caps_to_string(time.reference)), time.timestamp});
      if (GST_CLOCK_TIME_IS_VALID(time.duration))
        metadata.timestamps.back().duration_ns = time.duration;
    }
  }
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
