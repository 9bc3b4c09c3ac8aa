// Ready layouts for pictures. Each plane is a uint8 tensor, and a segment of the same name.
//
//   NV12        "Y" [H, W], "UV" [H/2, W/2, 2]
//   I420        "Y" [H, W], "U" and "V" [H/2, W/2]
//   YUYV        "pixels" [H, 2 * (W/2), 2]
//   RGB, BGR    "pixels" [H, W, 3]
//   RGBA        "pixels" [H, W, 4]
//   GRAY8       "pixels" [H, W]
//
// Halves round up. Layout::Create reports a bad argument.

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

  // For memory that a driver laid out: none, or one a plane. They override the alignments.
  std::vector<int64_t> row_strides;
  std::vector<uint64_t> plane_offsets;

  BufferSpec buffer;  // For each buffer: its device, flags and alignment.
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

}  // namespace tensorbroker

#endif  // TENSORBROKER_IMAGE_H_
