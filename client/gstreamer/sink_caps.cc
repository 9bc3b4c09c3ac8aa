#include "client/gstreamer/sink_caps.h"

#include "absl/strings/str_cat.h"
#include "client/gstreamer/video.h"

namespace tensorbroker::gst {
namespace {

// Any other feature asks for memory that only its own elements can read, or for a meta that does
// not cross.
bool CanCross(const GstCapsFeatures* features) {
  return gst_caps_features_is_equal(features, GST_CAPS_FEATURES_MEMORY_SYSTEM_MEMORY) ||
         (gst_caps_features_get_size(features) == 1 &&
          gst_caps_features_contains(features, kDmaBufFeature));
}

Ref<GstCaps> RawVideoCaps() {
  return Ref<GstCaps>(gst_caps_merge(
      PictureCaps().release(),
      gst_caps_from_string(
          absl::StrCat("video/x-raw; video/x-bayer; video/x-raw(", kDmaBufFeature, ")").c_str())));
}

}  // namespace

Ref<GstCaps> SinkCaps(GstPad* pad, GstCaps* filter) {
  const Ref<GstCaps> pictures = PictureCaps();
  if (filter == nullptr || gst_caps_is_any(filter)) {
    // v4l2src asks so, and would choose a webcam's JPEG over its pictures if it could.
    const Ref<GstCaps> upstream(gst_pad_peer_query_caps(pad, nullptr));
    const bool has_pictures =
        !gst_caps_is_any(upstream.get()) && gst_caps_can_intersect(upstream.get(), pictures.get());
    return has_pictures ? RawVideoCaps() : Ref<GstCaps>(gst_caps_new_any());
  }
  // Pictures, then whatever else is in system memory, then dma-bufs, which may be tiled.
  GstCaps* result = gst_caps_intersect_full(pictures.get(), filter, GST_CAPS_INTERSECT_FIRST);
  for (const char* memory : {GST_CAPS_FEATURE_MEMORY_SYSTEM_MEMORY, kDmaBufFeature}) {
    Ref<GstCaps> in_memory(gst_caps_copy(filter));
    gst_caps_set_features_simple(in_memory.get(), gst_caps_features_new(memory, nullptr));
    result = gst_caps_merge(
        result, gst_caps_intersect_full(filter, in_memory.get(), GST_CAPS_INTERSECT_FIRST));
  }
  return Ref<GstCaps>(result);
}

absl::Status CheckSinkCaps(const GstCaps* caps) {
  if (gst_caps_get_size(caps) == 0) return absl::InvalidArgumentError("the caps are not fixed");
  if (!CanCross(gst_caps_get_features(caps, 0))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the caps have ", TakeString(gst_caps_features_to_string(gst_caps_get_features(caps, 0))),
        ", and only system memory and dma-bufs cross; put an element such as gldownload first"));
  }
  return HasDmaBufFeature(caps) ? ParsePicture(caps).status() : absl::OkStatus();
}

}  // namespace tensorbroker::gst
