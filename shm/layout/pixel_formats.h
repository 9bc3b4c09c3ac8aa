// The one table of pixel formats. docs/tensors.md lists it.

#ifndef TENSORBROKER_SHM_LAYOUT_PIXEL_FORMATS_H_
#define TENSORBROKER_SHM_LAYOUT_PIXEL_FORMATS_H_

#include <string_view>

#include "absl/types/span.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::internal {

struct PlaneInfo {
  const char* name;
  int channels = 0;  // 0: the plane has no such axis.
  // How many pixels share a sample, across and down.
  int across = 1;
  int down = 1;
  bool in_pairs = false;  // A row has an even number of samples.
};

struct PixelFormatInfo {
  bool is_mosaic() const { return format >= PixelFormat::kRggb8; }

  PixelFormat format;
  DType dtype;
  std::string_view name;
  std::string_view drm_fourcc;
  absl::Span<const PlaneInfo> planes;
  // If each pixel has all its colour in one plane, the order of that: "BGRX", or "Y" for grey.
  std::string_view channels = {};
};

// Null if it is not a format.
const PixelFormatInfo* InfoOf(PixelFormat format);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_LAYOUT_PIXEL_FORMATS_H_
