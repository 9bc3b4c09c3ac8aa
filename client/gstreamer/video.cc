#include "client/gstreamer/video.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

constexpr char kRawVideo[] = "video/x-raw";

struct FormatPair {
  GstVideoFormat theirs;
  PixelFormat ours;
};

constexpr FormatPair kFormats[] = {
    {GST_VIDEO_FORMAT_NV12, PixelFormat::kNv12},  {GST_VIDEO_FORMAT_I420, PixelFormat::kI420},
    {GST_VIDEO_FORMAT_YUY2, PixelFormat::kYuyv},  {GST_VIDEO_FORMAT_RGB, PixelFormat::kRgb},
    {GST_VIDEO_FORMAT_BGR, PixelFormat::kBgr},    {GST_VIDEO_FORMAT_RGBA, PixelFormat::kRgba},
    {GST_VIDEO_FORMAT_GRAY8, PixelFormat::kGray8}};

std::string FormatNames() {
  return absl::StrJoin(kFormats, ", ", [](std::string* out, const FormatPair& format) {
    out->append(gst_video_format_to_string(format.theirs));
  });
}

PixelFormat OurFormat(const GstVideoInfo& info) {
  const auto* pair = std::ranges::find(kFormats, info.finfo->format, &FormatPair::theirs);
  return pair == std::end(kFormats) ? PixelFormat::kUnknown : pair->ours;
}

ImageTag TagOf(const Layout& layout) {
  if (layout.image()) return *layout.image();
  if (layout.tensors().size() != 1) return {};
  const TensorSpec& tensor = layout.tensors()[0];
  const std::vector<int64_t>& shape = tensor.shape;
  if (tensor.dtype != DType::kUint8 || shape.size() < 2 || shape.size() > 3) return {};
  const int64_t channels = shape.size() == 2 ? 1 : shape[2];
  if (channels == 1) return {PixelFormat::kGray8, shape[1], shape[0]};
  if (channels == 3) return {PixelFormat::kRgb, shape[1], shape[0]};
  if (channels == 4) return {PixelFormat::kRgba, shape[1], shape[0]};
  return {};
}

// GStreamer has a stride between rows, and no other.
bool HasPlainRows(const TensorSpec& plane) {
  if (plane.tiling || !plane.padding.empty()) return false;
  int64_t dense = 1;
  for (size_t axis = plane.shape.size() - 1; axis > 0; --axis) {
    if (plane.shape[axis] > 1 && plane.strides[axis] != dense) return false;
    dense *= plane.shape[axis];
  }
  return plane.strides[0] >= dense && plane.strides[0] <= G_MAXINT;
}

Ref<GstCaps> CapsOf(const Layout& layout, GstVideoFormat format, const ImageTag& image) {
  Ref<GstCaps> caps(gst_caps_new_simple(kRawVideo, "format", G_TYPE_STRING,
                                        gst_video_format_to_string(format), "width", G_TYPE_INT,
                                        static_cast<int>(image.width), "height", G_TYPE_INT,
                                        static_cast<int>(image.height), nullptr));
  GstStructure* const fields = gst_caps_get_structure(caps.get(), 0);
  for (const std::string& entry : layout.spec().name_table) {
    if (!entry.starts_with(kRawVideo)) continue;
    const Ref<GstStructure> parsed(gst_structure_from_string(entry.c_str(), nullptr));
    for (int i = 0; parsed && i < gst_structure_n_fields(parsed.get()); ++i) {
      const char* const name = gst_structure_nth_field_name(parsed.get(), i);
      if (gst_structure_has_field(fields, name)) continue;  // The size must stay the layout's.
      gst_structure_set_value(fields, name, gst_structure_get_value(parsed.get(), name));
    }
  }
  if (!gst_structure_has_field(fields, "framerate")) {
    gst_structure_set(fields, "framerate", GST_TYPE_FRACTION, 0, 1, nullptr);  // Variable.
  }
  return caps;
}

}  // namespace

Ref<GstCaps> SupportedCaps() {
  return Ref<GstCaps>(gst_caps_from_string(
      absl::StrFormat("%s, format={%s}, width=[1,%d], height=[1,%d], framerate=[0/1,%d/1]",
                      kRawVideo, FormatNames(), kMaxImageSide, kMaxImageSide, G_MAXINT)
          .c_str()));
}

absl::StatusOr<GstVideoInfo> ParseCaps(const GstCaps* caps) {
  GstVideoInfo info;
  if (caps != nullptr && gst_caps_is_fixed(caps) &&
      gst_structure_has_name(gst_caps_get_structure(caps, 0), kRawVideo) &&
      gst_video_info_from_caps(&info, caps) && OurFormat(info) != PixelFormat::kUnknown) {
    return info;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "unsupported caps %s; tensorbroker takes %s as %s, so put videoconvert or a decoder first",
      TakeString(gst_caps_to_string(caps)), kRawVideo, FormatNames()));
}

GstVideoInfo PlacedAsIn(GstBuffer* buffer, GstVideoInfo info) {
  if (const GstVideoMeta* meta = gst_buffer_get_video_meta(buffer)) {
    std::ranges::copy(meta->stride, info.stride);
    std::ranges::copy(meta->offset, info.offset);
  }
  return info;
}

bool SamePlacement(const GstVideoInfo& a, const GstVideoInfo& b) {
  const guint planes = a.finfo->n_planes;
  return std::equal(a.stride, a.stride + planes, b.stride) &&
         std::equal(a.offset, a.offset + planes, b.offset);
}

absl::StatusOr<LayoutSpec> ToLayoutSpec(const GstVideoInfo& info, absl::Span<const size_t> sizes) {
  const guint planes = info.finfo->n_planes;
  LayoutSpec spec = ImageLayout(OurFormat(info), info.width, info.height,
                                {.row_strides = {info.stride, info.stride + planes},
                                 .plane_offsets = {info.offset, info.offset + planes}});
  TB_RETURN_IF_ERROR(spec.error);
  spec.buffers.clear();
  for (const size_t size : sizes) spec.buffers.push_back({.size = size});
  for (guint i = 0; i < planes; ++i) {
    TensorSpec& plane = spec.tensors[i];
    while (plane.buffer < sizes.size() && plane.offset >= sizes[plane.buffer]) {
      plane.offset -= sizes[plane.buffer++];
    }
    if (plane.buffer == sizes.size()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "plane %d starts at byte %d, past the end of its buffer", i, info.offset[i]));
    }
    // The last row need not be followed by its padding.
    plane.size = std::min(plane.size, sizes[plane.buffer] - plane.offset);
    spec.segments[i] = {plane.name, plane.offset, plane.size, plane.buffer};
  }
  return spec;
}

absl::StatusOr<Layout> ToStreamLayout(const GstCaps* caps, const GstVideoInfo& info) {
  TB_ASSIGN_OR_RETURN(LayoutSpec spec, ToLayoutSpec(info, {info.size}));
  const GstStructure* const fields = gst_caps_get_structure(caps, 0);
  for (int i = 0; i < gst_structure_n_fields(fields); ++i) {
    const std::string name = gst_structure_nth_field_name(fields, i);
    if (name == "format" || name == "width" || name == "height") continue;
    const Ref<GstStructure> one(gst_structure_new_empty(kRawVideo));
    gst_structure_set_value(one.get(), name.c_str(), gst_structure_get_value(fields, name.c_str()));
    std::string entry = TakeString(gst_structure_to_string(one.get()));
    entry.pop_back();  // Its semicolon.
    if (entry.size() > kMaxLayoutNameBytes) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the caps field %s takes %d bytes and the limit is %d; remove it with capssetter", name,
          entry.size(), kMaxLayoutNameBytes));
    }
    spec.name_table.push_back(std::move(entry));
  }
  std::ranges::sort(spec.name_table);  // Equal caps give equal layouts.
  return Layout::Create(std::move(spec));
}

absl::StatusOr<VideoFormat> FromLayout(const Layout& layout) {
  const ImageTag image = TagOf(layout);
  const auto* pair = std::ranges::find(kFormats, image.format, &FormatPair::ours);
  if (pair == std::end(kFormats) || std::min(image.width, image.height) < 1 ||
      std::max(image.width, image.height) > kMaxImageSide ||
      !std::ranges::all_of(layout.tensors(), HasPlainRows)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "its frames are ", layout.ToString(),
        ", which is not raw video; publish a layout of tensorbroker/image.h, or uint8 [H, W], "
        "[H, W, 3] or [H, W, 4], untiled and with no gap between the pixels of a row"));
  }
  VideoFormat format = {.caps = CapsOf(layout, pair->theirs, image)};
  TB_ASSIGN_OR_RETURN(format.info, ParseCaps(format.caps.get()));
  for (size_t i = 0; i < layout.tensors().size(); ++i) {
    const TensorSpec& plane = layout.tensors()[i];
    format.info.stride[i] = static_cast<gint>(plane.strides[0]);
    format.info.offset[i] = plane.offset;
    for (const BufferSpec& before : layout.buffers().first(plane.buffer)) {
      format.info.offset[i] += before.size;
    }
  }
  return format;
}

void AddVideoMeta(GstBuffer* buffer, GstVideoInfo info) {
  gst_buffer_add_video_meta_full(buffer, GST_VIDEO_FRAME_FLAG_NONE, info.finfo->format, info.width,
                                 info.height, info.finfo->n_planes, info.offset, info.stride);
}

absl::Status CopyPicture(GstBuffer* from, GstVideoInfo from_info, GstBuffer* to,
                         GstVideoInfo to_info) {
  GstVideoFrame source;
  GstVideoFrame target;
  bool copied = false;
  if (gst_video_frame_map(&source, &from_info, from, GST_MAP_READ)) {
    if (gst_video_frame_map(&target, &to_info, to, GST_MAP_WRITE)) {
      // A decoder's meta may cover more than the caps do.
      source.info.width = std::min(source.info.width, target.info.width);
      source.info.height = std::min(source.info.height, target.info.height);
      copied = gst_video_frame_copy(&target, &source);
      gst_video_frame_unmap(&target);
    }
    gst_video_frame_unmap(&source);
  }
  if (copied) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "a buffer of %d bytes cannot be read as %s %dx%d, which takes %d", gst_buffer_get_size(from),
      to_info.finfo->name, to_info.width, to_info.height, to_info.size));
}

}  // namespace tensorbroker::gst
