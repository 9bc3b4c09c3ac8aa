#include "tensorbroker/image.h"

#include <string>
#include <utility>

#include "shm/layout/arithmetic.h"
#include "shm/layout/pixel_formats.h"
#include "shm/layout/validate.h"
#include "shm/status_macros.h"

namespace tensorbroker {
namespace {

using internal::Invalid;

struct PlaneShape {
  const char* name;
  DType dtype;
  std::vector<int64_t> shape;
};

// None if `format` is not a format.
std::vector<PlaneShape> PlanesOf(PixelFormat format, int64_t width, int64_t height) {
  const internal::PixelFormatInfo* const info = internal::InfoOf(format);
  if (info == nullptr) return {};
  std::vector<PlaneShape> planes;
  for (const internal::PlaneInfo& plane : info->planes) {
    std::vector<int64_t> shape = {(height + plane.down - 1) / plane.down,
                                  (width + plane.across - 1) / plane.across};
    if (plane.in_pairs) shape[1] += shape[1] % 2;
    if (plane.channels != 0) shape.push_back(plane.channels);
    planes.push_back({plane.name, info->dtype, std::move(shape)});
  }
  return planes;
}

absl::StatusOr<std::vector<PlaneShape>> CheckedPlanesOf(const ImageTag& image) {
  if (std::min(image.width, image.height) < 1 ||
      std::max(image.width, image.height) > kMaxImageSide) {
    return Invalid("image.width and image.height are %d and %d; each must be from 1 to %d",
                   image.width, image.height, kMaxImageSide);
  }
  std::vector<PlaneShape> planes = PlanesOf(image.format, image.width, image.height);
  if (planes.empty()) {
    return Invalid("image.format is unset or unknown (%d)", static_cast<int>(image.format));
  }
  return planes;
}

absl::Status CheckImageOptions(const ImageOptions& options, size_t planes) {
  for (const auto& [field, value] : {std::pair("row_alignment", options.row_alignment),
                                     std::pair("height_alignment", options.height_alignment),
                                     std::pair("plane_alignment", options.plane_alignment)}) {
    if (value < 1 || std::cmp_greater(value, kMaxAlignment)) {
      return Invalid("%s is %d, and must be from 1 to %d", field, value, kMaxAlignment);
    }
  }
  for (const auto& [field, count] : {std::pair("row_strides", options.row_strides.size()),
                                     std::pair("plane_offsets", options.plane_offsets.size())}) {
    if (count != 0 && count != planes) {
      return Invalid("%s has %d entries for %d planes; give one a plane, or none", field, count,
                     planes);
    }
  }
  return absl::OkStatus();
}

// Plane number `index`, with room for `rows` rows, but not yet placed.
absl::StatusOr<TensorSpec> PlaneTensor(const PlaneShape& plane, size_t index, int64_t rows,
                                       const ImageOptions& options) {
  const Dims dense = internal::DenseStrides(plane.dtype, plane.shape);
  TensorSpec tensor = {.dtype = plane.dtype,
                       .shape = plane.shape,
                       .strides = {dense.begin(), dense.end()},
                       .buffer = options.buffer_per_plane ? index : 0,
                       .name = plane.name,
                       .axes = {Axis::kH, Axis::kW, Axis::kC},
                       .segment_name = plane.name};
  tensor.axes.resize(plane.shape.size());
  tensor.strides[0] =
      options.row_strides.empty()
          ? static_cast<int64_t>(internal::RoundUpTo(dense[0], options.row_alignment))
          : options.row_strides[index];
  if (tensor.strides[0] < dense[0]) {
    return Invalid("row_strides[%d] is %d, but a row of plane %s has %d bytes", index,
                   tensor.strides[0], plane.name, dense[0]);
  }
  tensor.size = internal::SaturatingMultiply(tensor.strides[0], rows);
  if (options.drm_modifier != 0)
    tensor.tiling = {.tag = "drm", .drm_modifier = options.drm_modifier};
  return tensor;
}

absl::StatusOr<LayoutSpec> BuildImage(const ImageTag& image, const ImageOptions& options) {
  TB_ASSIGN_OR_RETURN(const std::vector<PlaneShape> planes, CheckedPlanesOf(image));
  TB_RETURN_IF_ERROR(CheckImageOptions(options, planes.size()));
  const std::vector<PlaneShape> stored =
      PlanesOf(image.format, image.width,
               static_cast<int64_t>(internal::RoundUpTo(image.height, options.height_alignment)));
  LayoutSpec spec = {.image = image};
  spec.buffers.assign(options.buffer_per_plane ? planes.size() : 1, options.buffer);
  uint64_t next = 0;
  for (size_t i = 0; i < planes.size(); ++i) {
    TB_ASSIGN_OR_RETURN(TensorSpec tensor, PlaneTensor(planes[i], i, stored[i].shape[0], options));
    tensor.offset = options.plane_offsets.empty()
                        ? internal::RoundUpTo(next, options.plane_alignment)
                        : options.plane_offsets[i];
    if (!options.buffer_per_plane) next = internal::SaturatingAdd(tensor.offset, tensor.size);
    spec.segments.push_back({tensor.name, tensor.offset, tensor.size, tensor.buffer});
    spec.tensors.push_back(std::move(tensor));
  }
  return spec;
}

}  // namespace

absl::Status internal::CheckImage(const ImageTag& image, absl::Span<const TensorSpec> tensors) {
  TB_ASSIGN_OR_RETURN(const std::vector<PlaneShape> planes, CheckedPlanesOf(image));
  const std::string format(PixelFormatName(image.format));
  if (tensors.size() < planes.size()) {
    return Invalid("image is %s, which has %d planes, but tensors has %d entries", format,
                   planes.size(), tensors.size());
  }
  for (size_t i = 0; i < planes.size(); ++i) {
    if (tensors[i].dtype != planes[i].dtype || tensors[i].shape != planes[i].shape) {
      return Invalid("image is %s %dx%d, so tensors[%d] must be %s, and is %s", format, image.width,
                     image.height, i, FormatType(planes[i].dtype, planes[i].shape),
                     FormatType(tensors[i].dtype, tensors[i].shape));
    }
  }
  return absl::OkStatus();
}

LayoutSpec ImageLayout(PixelFormat format, int64_t width, int64_t height,
                       const ImageOptions& options) {
  absl::StatusOr<LayoutSpec> spec = BuildImage({format, width, height}, options);
  return spec.ok() ? *std::move(spec) : LayoutSpec{.error = spec.status()};
}

LayoutSpec Nv12(int64_t width, int64_t height, const ImageOptions& options) {
  return ImageLayout(PixelFormat::kNv12, width, height, options);
}

LayoutSpec I420(int64_t width, int64_t height, const ImageOptions& options) {
  return ImageLayout(PixelFormat::kI420, width, height, options);
}

LayoutSpec Yuyv(int64_t width, int64_t height, const ImageOptions& options) {
  return ImageLayout(PixelFormat::kYuyv, width, height, options);
}

LayoutSpec Rgb(int64_t width, int64_t height, const ImageOptions& options) {
  return ImageLayout(PixelFormat::kRgb, width, height, options);
}

LayoutSpec Bgr(int64_t width, int64_t height, const ImageOptions& options) {
  return ImageLayout(PixelFormat::kBgr, width, height, options);
}

LayoutSpec Rgba(int64_t width, int64_t height, const ImageOptions& options) {
  return ImageLayout(PixelFormat::kRgba, width, height, options);
}

LayoutSpec Gray8(int64_t width, int64_t height, const ImageOptions& options) {
  return ImageLayout(PixelFormat::kGray8, width, height, options);
}

uint64_t DrmModifier(const Layout& layout) {
  return layout.tensors().empty() ? 0 : layout.tensors()[0].tiling.value_or(Tiling()).drm_modifier;
}

}  // namespace tensorbroker
