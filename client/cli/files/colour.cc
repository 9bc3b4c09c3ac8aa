#include "client/cli/files/colour.h"

#include <string_view>
#include <vector>

#include "shm/layout/arithmetic.h"
#include "shm/layout/pixel_formats.h"
#include "shm/status_macros.h"
#include "tensorbroker/colour.h"
#include "tensorbroker/image.h"

namespace tensorbroker::cli {
namespace {

absl::StatusOr<Pixels> CopyOfPlane(const Tensor& tensor, absl::Span<const int64_t> shape) {
  TB_ASSIGN_OR_RETURN(
      Pixels pixels,
      Pixels::Create(shape[1], shape[0], shape.size() == 3 ? static_cast<int>(shape[2]) : 1,
                     BitsOf(tensor.dtype()) / 8));
  TB_RETURN_IF_ERROR(tensor.CopyTo(pixels.bytes.data(), pixels.bytes.size()));
  return pixels;
}

// `order` is that of the channels now, as "BGRX". One that is unused is left out.
Pixels RedFirst(const Pixels& pixels, std::string_view order) {
  std::vector<int> wanted;
  for (const char channel : std::string_view("RGBA")) {
    if (const size_t place = order.find(channel); place != std::string_view::npos)
      wanted.push_back(static_cast<int>(place));
  }
  return pixels.Select(wanted);
}

}  // namespace

absl::StatusOr<Pixels> PixelsOfTensor(const Tensor& tensor) {
  if (tensor.is_tiled()) {
    return internal::Invalid("the tensor is tiled; another ending saves the raw bytes");
  }
  absl::Span<const int64_t> shape = tensor.shape();
  while (shape.size() > 2 && shape[0] == 1 && (shape.size() > 3 || shape[2] > 4))
    shape.remove_prefix(1);
  const bool samples = tensor.dtype() == DType::kUint8 || tensor.dtype() == DType::kUint16;
  const bool rows = shape.size() == 2 || (shape.size() == 3 && shape[2] <= 4);
  if (samples && rows && tensor.element_count() != 0) return CopyOfPlane(tensor, shape);
  return internal::Invalid(
      "a picture is uint8 or uint16, and [H, W] or [H, W, 1 to 4], and this is %s; use .npy",
      tensor.layout().ToString());
}

absl::StatusOr<Pixels> PixelsOfPicture(const TensorSet& picture) {
  const ImageTag& image = *picture.layout().image();
  const internal::PixelFormatInfo& format = *internal::InfoOf(image.format);
  if (!format.channels.empty() || picture.tensor()->is_tiled()) {  // Grey and alpha are kept.
    TB_ASSIGN_OR_RETURN(const Pixels pixels, PixelsOfTensor(*picture.tensor()));
    return format.channels == "Y" ? pixels : RedFirst(pixels, format.channels);
  }
  const DType dtype = format.is_mosaic() ? format.dtype : DType::kUint8;
  TB_ASSIGN_OR_RETURN(Pixels rgb, Pixels::Create(image.width, image.height, 3, BitsOf(dtype) / 8));
  TB_ASSIGN_OR_RETURN(const Tensor target,
                      Tensor::Wrap({dtype, {image.height, image.width, 3}},
                                   {.data = rgb.bytes.data(), .size = rgb.bytes.size()}));
  TB_RETURN_IF_ERROR(ConvertColour(picture, PixelFormat::kRgb, target));
  return rgb;
}

}  // namespace tensorbroker::cli
