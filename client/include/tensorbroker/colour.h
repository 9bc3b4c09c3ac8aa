// Converts a picture of any pixel format to RGB or BGR.

#ifndef TENSORBROKER_COLOUR_H_
#define TENSORBROKER_COLOUR_H_

#include "absl/status/status.h"
#include "tensorbroker/export.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/tensor.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker {

// Writes `picture` to `pixels`, which is [H, W, 3] with no gaps in a row, and may be a loan's.
// `order` is kRgb or kBgr. `pixels` is uint8, and may be uint16 for a 16-bit mosaic. Alpha is left
// out, and a mosaic is interpolated bilinearly.
//
// A layout does not say which YUV it has, so that is taken as GStreamer takes it: in the limited
// range, and as BT.709 if the picture has over 576 rows, else BT.601. A crop of a frame goes by
// that frame's rows.
TENSORBROKER_EXPORT absl::Status ConvertColour(const TensorSet& picture, PixelFormat order,
                                               const Tensor& pixels);

}  // namespace tensorbroker

#endif  // TENSORBROKER_COLOUR_H_
