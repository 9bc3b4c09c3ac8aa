// Ready layouts for pictures. Each plane is a tensor, and a segment of the same name.
//
//   NV12, P010                "Y" [H, W], "UV" [H/2, W/2, 2]; NV21 has "VU"
//   NV16                      "Y" [H, W], "UV" [H, W/2, 2]; NV61 has "VU"
//   NV24                      "Y" [H, W], "UV" [H, W, 2]
//   I420                      "Y" [H, W], "U" and "V" [H/2, W/2]; YV12 has "V" first
//   I422                      "Y" [H, W], "U" and "V" [H, W/2]
//   Y444                      "Y", "U" and "V" [H, W]
//   YUYV, UYVY, YVYU          "pixels" [H, 2 * (W/2), 2]
//   RGB, BGR                  "pixels" [H, W, 3]
//   RGBA, BGRX and the like   "pixels" [H, W, 4], named by the order of the bytes
//   GRAY8, GRAY16, RGB565     "pixels" [H, W]
//   RGGB8 to BGGR16           "pixels" [H, W], a Bayer mosaic named by its top left square
//
// P010, GRAY16, RGB565 and the 16-bit mosaics are uint16, and the rest uint8. Halves round up.
// Layout::Create reports a bad argument.

#ifndef TENSORBROKER_IMAGE_H_
#define TENSORBROKER_IMAGE_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "tensorbroker/export.h"
#include "tensorbroker/layout.h"

namespace tensorbroker {

inline constexpr int64_t kMaxImageSide = 1 << 17;

// The defaults leave no gap. Each alignment is from 1 to kMaxAlignment.
struct ImageOptions {
  int64_t row_alignment = 1;     // Each row's stride is a multiple of this many bytes.
  int64_t height_alignment = 1;  // There is room for a multiple of this many full-size rows.
  int64_t plane_alignment = 1;   // Each plane's offset is a multiple of this many bytes.
  bool buffer_per_plane = false;

  // For memory that a driver laid out: empty, or one per plane. They override the alignments.
  std::vector<int64_t> row_strides = {};
  std::vector<uint64_t> plane_offsets = {};

  BufferSpec buffer = {};  // For each buffer: its device, flags and alignment.

  // As in drm_fourcc.h. Any but 0, which is linear, makes each plane a tiled tensor.
  uint64_t drm_modifier = 0;
};

TENSORBROKER_EXPORT LayoutSpec ImageLayout(PixelFormat format, int64_t width, int64_t height,
                                           const ImageOptions& options = {});

TENSORBROKER_EXPORT LayoutSpec Nv12(int64_t width, int64_t height,
                                    const ImageOptions& options = {});
TENSORBROKER_EXPORT LayoutSpec I420(int64_t width, int64_t height,
                                    const ImageOptions& options = {});
TENSORBROKER_EXPORT LayoutSpec Yuyv(int64_t width, int64_t height,
                                    const ImageOptions& options = {});
TENSORBROKER_EXPORT LayoutSpec Rgb(int64_t width, int64_t height, const ImageOptions& options = {});
TENSORBROKER_EXPORT LayoutSpec Bgr(int64_t width, int64_t height, const ImageOptions& options = {});
TENSORBROKER_EXPORT LayoutSpec Rgba(int64_t width, int64_t height,
                                    const ImageOptions& options = {});
TENSORBROKER_EXPORT LayoutSpec Gray8(int64_t width, int64_t height,
                                     const ImageOptions& options = {});

// "NV12", "GRAY8".
TENSORBROKER_EXPORT std::string_view PixelFormatName(PixelFormat format);
// The reverse, in any letter case. The error lists the names.
TENSORBROKER_EXPORT absl::StatusOr<PixelFormat> ParsePixelFormat(std::string_view name);

// How many tensors a picture has. 0 for kUnknown.
TENSORBROKER_EXPORT size_t PlaneCount(PixelFormat format);

// What DRM, EGL and Wayland call a picture's format, as in drm_fourcc.h. 0 for kUnknown.
TENSORBROKER_EXPORT uint32_t DrmFourcc(PixelFormat format);
// The modifier that goes with it: that of the first tensor's tiling, or 0.
TENSORBROKER_EXPORT uint64_t DrmModifier(const Layout& layout);

}  // namespace tensorbroker

#endif  // TENSORBROKER_IMAGE_H_
