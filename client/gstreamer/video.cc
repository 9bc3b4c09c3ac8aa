#include "client/gstreamer/video.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

constexpr char kRawVideo[] = "video/x-raw";
constexpr char kBayer[] = "video/x-bayer";
constexpr char kDmaDrm[] = "DMA_DRM";  // From GStreamer 1.24.

struct FormatPair {
  std::string_view theirs;
  PixelFormat ours;
};

using F = PixelFormat;
constexpr FormatPair kRawFormats[] = {
    {"NV12", F::kNv12},      {"I420", F::kI420},       {"YUY2", F::kYuyv},   {"RGB", F::kRgb},
    {"BGR", F::kBgr},        {"RGBA", F::kRgba},       {"GRAY8", F::kGray8}, {"NV21", F::kNv21},
    {"NV16", F::kNv16},      {"NV61", F::kNv61},       {"NV24", F::kNv24},   {"YV12", F::kYv12},
    {"Y42B", F::kI422},      {"Y444", F::kY444},       {"UYVY", F::kUyvy},   {"YVYU", F::kYvyu},
    {"BGRA", F::kBgra},      {"ARGB", F::kArgb},       {"ABGR", F::kAbgr},   {"RGBx", F::kRgbx},
    {"BGRx", F::kBgrx},      {"xRGB", F::kXrgb},       {"xBGR", F::kXbgr},   {"RGB16", F::kRgb565},
    {"P010_10LE", F::kP010}, {"GRAY16_LE", F::kGray16}};
// This many, from the start of kRawFormats, are those that most consumers take.
constexpr size_t kCommonFormats = 7;

// A mosaic of 10 to 14 bits is in the low bits of 16.
constexpr FormatPair kBayerFormats[] = {
    {"rggb", F::kRggb8},      {"grbg", F::kGrbg8},      {"gbrg", F::kGbrg8},
    {"bggr", F::kBggr8},      {"rggb16le", F::kRggb16}, {"grbg16le", F::kGrbg16},
    {"gbrg16le", F::kGbrg16}, {"bggr16le", F::kBggr16}, {"rggb10le", F::kRggb16},
    {"grbg10le", F::kGrbg16}, {"gbrg10le", F::kGbrg16}, {"bggr10le", F::kBggr16},
    {"rggb12le", F::kRggb16}, {"grbg12le", F::kGrbg16}, {"gbrg12le", F::kGbrg16},
    {"bggr12le", F::kBggr16}, {"rggb14le", F::kRggb16}, {"grbg14le", F::kGrbg16},
    {"gbrg14le", F::kGbrg16}, {"bggr14le", F::kBggr16},
};

std::string Names(absl::Span<const FormatPair> formats) {
  return absl::StrJoin(formats, ", ", [](std::string* out, const FormatPair& format) {
    out->append(format.theirs);
  });
}

PixelFormat Ours(absl::Span<const FormatPair> formats, const char* theirs) {
  const auto* pair =
      std::ranges::find(formats, theirs == nullptr ? "" : theirs, &FormatPair::theirs);
  return pair == formats.end() ? F::kUnknown : pair->ours;
}

// Null if it is not among them.
const char* Theirs(absl::Span<const FormatPair> formats, PixelFormat ours) {
  const auto* pair = std::ranges::find(formats, ours, &FormatPair::ours);
  return pair == formats.end() ? nullptr : pair->theirs.data();
}

// "NV12", or "NV12:0x0100000000000002" with a modifier.
std::string DrmFormatOf(PixelFormat format, uint64_t modifier) {
  const std::string fourcc = absl::StrFormat("%c%c%c%c", GST_FOURCC_ARGS(DrmFourcc(format)));
  return modifier == 0 ? fourcc : absl::StrFormat("%s:0x%016x", fourcc, modifier);
}

void ParseDrmFormat(const char* text, Picture& picture) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(text == nullptr ? "" : text, ':');
  picture.drm_modifier = g_ascii_strtoull(parts.second.c_str(), nullptr, 16);
  for (const FormatPair& pair : kRawFormats) {
    if (DrmFormatOf(pair.ours, 0) == absl::StrFormat("%-4s", parts.first))
      picture.format = pair.ours;
  }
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
  if ((plane.tiling && plane.tiling->drm_modifier == 0) || !plane.padding.empty()) return false;
  int64_t dense = BitsOf(plane.dtype) / 8;
  for (size_t axis = plane.shape.size() - 1; axis > 0; --axis) {
    if (plane.shape[axis] > 1 && plane.strides[axis] != dense) return false;
    dense *= plane.shape[axis];
  }
  return plane.strides[0] >= dense && plane.strides[0] <= G_MAXINT;
}

Ref<GstCaps> CapsOf(const Layout& layout, const ImageTag& image) {
  const char* const mosaic = Theirs(kBayerFormats, image.format);
  Ref<GstCaps> caps(
      gst_caps_new_simple(mosaic != nullptr ? kBayer : kRawVideo, "format", G_TYPE_STRING,
                          mosaic != nullptr ? mosaic : Theirs(kRawFormats, image.format), "width",
                          G_TYPE_INT, static_cast<int>(image.width), "height", G_TYPE_INT,
                          static_cast<int>(image.height), nullptr));
  GstStructure* const fields = gst_caps_get_structure(caps.get(), 0);
  for (const std::string& entry : layout.spec().name_table) {
    if (!entry.starts_with(kRawVideo)) continue;
    const Ref<GstStructure> parsed(gst_structure_from_string(entry.c_str(), nullptr));
    for (int i = 0; parsed && i < gst_structure_n_fields(parsed.get()); ++i) {
      const std::string name = gst_structure_nth_field_name(parsed.get(), i);
      const bool gives_bits =
          name == "format" &&
          Ours(kBayerFormats, gst_structure_get_string(parsed.get(), "format")) == image.format;
      // The size must stay the layout's.
      if (gst_structure_has_field(fields, name.c_str()) && !gives_bits) continue;
      gst_structure_set_value(fields, name.c_str(),
                              gst_structure_get_value(parsed.get(), name.c_str()));
    }
  }
  if (!gst_structure_has_field(fields, "framerate")) {
    gst_structure_set(fields, "framerate", GST_TYPE_FRACTION, 0, 1, nullptr);  // Variable.
  }
  return caps;
}

// `plain`, and the same as dma-bufs. A picture that is not linear can be only DMA_DRM.
Ref<GstCaps> WithDmaBufCaps(const GstCaps* plain, const Picture& picture) {
  const bool linear = picture.drm_modifier == 0;
  Ref<GstCaps> all(linear ? gst_caps_copy(plain) : gst_caps_new_empty());
  const auto add = [&] {
    GstStructure* const fields = gst_structure_copy(gst_caps_get_structure(plain, 0));
    gst_caps_append_structure_full(all.get(), fields,
                                   gst_caps_features_new(kDmaBufFeature, nullptr));
    return fields;
  };
  if (linear) add();
  if (!picture.mosaic) {
    gst_structure_set(add(), "format", G_TYPE_STRING, kDmaDrm, "drm-format", G_TYPE_STRING,
                      DrmFormatOf(picture.format, picture.drm_modifier).c_str(), nullptr);
  }
  return all;
}

}  // namespace

Ref<GstCaps> PictureCaps() {
  const auto all = absl::MakeConstSpan(kRawFormats);
  return Ref<GstCaps>(gst_caps_from_string(
      absl::StrFormat("%1$s, format={%2$s}; %1$s, format={%3$s}; %4$s, format={%5$s}", kRawVideo,
                      Names(all.first(kCommonFormats)), Names(all.subspan(kCommonFormats)), kBayer,
                      Names(kBayerFormats))
          .c_str()));
}

absl::StatusOr<Picture> ParsePicture(const GstCaps* caps) {
  Picture picture;
  if (caps != nullptr && gst_caps_is_fixed(caps)) {
    const Ref<GstCaps> as_raw(gst_caps_copy(caps));
    GstStructure* const fields = gst_caps_get_structure(as_raw.get(), 0);
    const char* const format = gst_structure_get_string(fields, "format");
    picture.mosaic = gst_structure_has_name(fields, kBayer);
    if (picture.mosaic) {
      picture.format = Ours(kBayerFormats, format);
    } else if (gst_structure_has_name(fields, kRawVideo)) {
      picture.format = Ours(kRawFormats, format);
      if (g_strcmp0(format, kDmaDrm) == 0)
        ParseDrmFormat(gst_structure_get_string(fields, "drm-format"), picture);
    }
    const bool deep_mosaic = picture.format >= F::kRggb16;
    const char* const raw = Theirs(kRawFormats, !picture.mosaic ? picture.format
                                                : deep_mosaic   ? F::kGray16
                                                                : F::kGray8);
    gst_structure_set_name(fields, kRawVideo);
    gst_structure_set(fields, "format", G_TYPE_STRING, raw, nullptr);
    if (picture.format != F::kUnknown && gst_video_info_from_caps(&picture.info, as_raw.get())) {
      if (deep_mosaic) {  // Its rows are rounded up to 4 pixels, where grey's are to 4 bytes.
        picture.info.stride[0] = 2 * GST_ROUND_UP_4(picture.info.width);
        picture.info.size = gsize{1} * picture.info.stride[0] * picture.info.height;
      }
      return picture;
    }
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "unsupported caps %s; put videoconvert or a decoder first, since a picture must be "
      "%s, or %s as %s",
      TakeString(gst_caps_to_string(caps)), kBayer, kRawVideo, Names(kRawFormats)));
}

bool HasDmaBufFeature(const GstCaps* caps) {
  return gst_caps_features_contains(gst_caps_get_features(caps, 0), kDmaBufFeature);
}

GstVideoInfo PlacedAsIn(GstBuffer* buffer, GstVideoInfo info) {
  // v4l2src gives a mosaic a meta with no planes.
  if (const GstVideoMeta* meta = gst_buffer_get_video_meta(buffer);
      meta != nullptr && meta->stride[0] != 0) {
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

Extents ExtentsOf(GstBuffer* buffer) {
  Extents extents;
  for (guint i = 0; i < gst_buffer_n_memory(buffer); ++i) {
    const GstMemory* const memory = gst_buffer_peek_memory(buffer, i);
    extents.push_back({memory->offset, memory->size});
  }
  return extents;
}

absl::StatusOr<LayoutSpec> ToLayoutSpec(const Picture& picture, absl::Span<const Extent> extents) {
  const GstVideoInfo& info = picture.info;
  const guint planes = info.finfo->n_planes;
  LayoutSpec spec = ImageLayout(picture.format, info.width, info.height,
                                {.row_strides = {info.stride, info.stride + planes},
                                 .plane_offsets = {info.offset, info.offset + planes},
                                 .drm_modifier = picture.drm_modifier});
  TB_RETURN_IF_ERROR(spec.error);
  spec.buffers.clear();
  for (const Extent& extent : extents)
    spec.buffers.push_back({.size = extent.offset + extent.size});
  for (guint i = 0; i < planes; ++i) {
    TensorSpec& plane = spec.tensors[i];
    while (plane.buffer < extents.size() && plane.offset >= extents[plane.buffer].size) {
      plane.offset -= extents[plane.buffer++].size;
    }
    if (plane.buffer == extents.size()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "plane %d starts at byte %d, past the end of its buffer", i, info.offset[i]));
    }
    // The last row need not be followed by its padding.
    plane.size = std::min(plane.size, extents[plane.buffer].size - plane.offset);
    plane.offset += extents[plane.buffer].offset;
    spec.segments[i] = {plane.name, plane.offset, plane.size, plane.buffer};
  }
  return spec;
}

std::vector<std::string> OtherFieldsOf(const GstCaps* caps, const Picture& picture) {
  std::vector<std::string> entries;
  const GstStructure* const fields = gst_caps_get_structure(caps, 0);
  for (int i = 0; i < gst_structure_n_fields(fields); ++i) {
    const std::string name = gst_structure_nth_field_name(fields, i);
    if ((name == "format" && !picture.mosaic) || name == "drm-format" || name == "width" ||
        name == "height") {
      continue;
    }
    const Ref<GstStructure> one(gst_structure_new_empty(kRawVideo));
    gst_structure_set_value(one.get(), name.c_str(), gst_structure_get_value(fields, name.c_str()));
    std::string entry = TakeString(gst_structure_to_string(one.get()));
    entry.pop_back();  // Its semicolon.
    entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries);  // Equal caps give equal layouts.
  return entries;
}

absl::StatusOr<Layout> ToStreamLayout(const GstCaps* caps, const Picture& picture,
                                      absl::Span<const Extent> extents) {
  TB_ASSIGN_OR_RETURN(LayoutSpec spec, ToLayoutSpec(picture, extents));
  spec.name_table = OtherFieldsOf(caps, picture);
  return Layout::Create(std::move(spec));
}

absl::Span<const TensorSpec> PlanesOf(const Layout& layout) {
  return layout.tensors().first(layout.image() ? PlaneCount(layout.image()->format)
                                               : std::min<size_t>(layout.tensors().size(), 1));
}

absl::StatusOr<PictureOffer> FromLayout(const Layout& layout, bool in_dma_bufs) {
  const ImageTag image = TagOf(layout);
  const absl::Span<const TensorSpec> planes = PlanesOf(layout);
  if (image.format == F::kUnknown || std::min(image.width, image.height) < 1 ||
      std::max(image.width, image.height) > kMaxImageSide ||
      !std::ranges::all_of(planes, HasPlainRows)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "its frames are ", layout.ToString(),
        ", which is not raw video; publish a layout of tensorbroker/image.h, or uint8 [H, W], "
        "[H, W, 3] or [H, W, 4], untiled and with no gap between the pixels of a row"));
  }
  PictureOffer offer = {.caps = CapsOf(layout, image)};
  TB_ASSIGN_OR_RETURN(offer.plain, ParsePicture(offer.caps.get()));
  offer.placed = offer.plain;
  offer.placed.drm_modifier = DrmModifier(layout);
  for (size_t i = 0; i < planes.size(); ++i) {
    const TensorSpec& plane = planes[i];
    offer.placed.info.stride[i] = static_cast<gint>(plane.strides[0]);
    offer.placed.info.offset[i] = plane.offset;
    for (const BufferSpec& before : layout.buffers().first(plane.buffer)) {
      offer.placed.info.offset[i] += before.size;
    }
  }
  if (in_dma_bufs) offer.caps = WithDmaBufCaps(offer.caps.get(), offer.placed);
  if (offer.placed.drm_modifier != 0 && (!in_dma_bufs || offer.placed.mosaic)) {
    return absl::InvalidArgumentError(
        "its frames have a DRM modifier, which GStreamer allows only for video in dma-bufs");
  }
  return offer;
}

void AddVideoMeta(GstBuffer* buffer, Picture picture) {
  if (picture.mosaic) return;
  GstVideoInfo& info = picture.info;
  gst_buffer_add_video_meta_full(buffer, GST_VIDEO_FRAME_FLAG_NONE, info.finfo->format, info.width,
                                 info.height, info.finfo->n_planes, info.offset, info.stride);
}

absl::Status CopyPicture(GstBuffer* from, Picture from_picture, GstBuffer* to, Picture to_picture) {
  const auto unreadable = [&] {
    return absl::InvalidArgumentError(
        absl::StrFormat("a buffer of %d bytes cannot be read as %s %dx%d, which takes %d",
                        gst_buffer_get_size(from), std::string(PixelFormatName(to_picture.format)),
                        to_picture.info.width, to_picture.info.height, to_picture.info.size));
  };
  // GStreamer maps by a buffer's meta. Where that is missing or names DMA_DRM, it gets one of ours.
  Ref<GstBuffer> described(gst_buffer_ref(from));
  if (const GstVideoMeta* meta = gst_buffer_get_video_meta(from);
      from_picture.mosaic || (meta != nullptr && meta->format != from_picture.info.finfo->format)) {
    from_picture.info = PlacedAsIn(from, from_picture.info);
    from_picture.mosaic = false;
    const absl::StatusOr<LayoutSpec> spec = ToLayoutSpec(from_picture, ExtentsOf(from));
    if (!spec.ok() || !Layout::Create(*spec).ok()) return unreadable();
    described.reset(gst_buffer_copy_region(from, GST_BUFFER_COPY_MEMORY, 0, -1));
    AddVideoMeta(described.get(), from_picture);
  }
  GstVideoFrame source;
  GstVideoFrame target;
  bool copied = false;
  if (gst_video_frame_map(&source, &from_picture.info, described.get(), GST_MAP_READ)) {
    if (gst_video_frame_map(&target, &to_picture.info, to, GST_MAP_WRITE)) {
      // A decoder's meta may cover more than the caps do.
      source.info.width = std::min(source.info.width, target.info.width);
      source.info.height = std::min(source.info.height, target.info.height);
      copied = gst_video_frame_copy(&target, &source);
      gst_video_frame_unmap(&target);
    }
    gst_video_frame_unmap(&source);
  }
  return copied ? absl::OkStatus() : unreadable();
}

}  // namespace tensorbroker::gst
