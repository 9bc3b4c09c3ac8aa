#include "client/cli/files/picture.h"

#include <memory>
#include <utility>

#include "client/cli/files/codecs.h"
#include "tensorbroker/image.h"

namespace tensorbroker::cli {
namespace {

LayoutSpec PictureLayout(const Pixels& pixels) {
  const bool deep = pixels.sample_bytes == 2;
  if (!deep && pixels.channels == 1) return Gray8(pixels.width, pixels.height);
  if (!deep && pixels.channels == 3) return Rgb(pixels.width, pixels.height);
  if (!deep && pixels.channels == 4) return Rgba(pixels.width, pixels.height);
  TensorSpec spec = {.dtype = deep ? DType::kUint16 : DType::kUint8,
                     .shape = {pixels.height, pixels.width, pixels.channels},
                     .name = "pixels",
                     .axes = {Axis::kH, Axis::kW, Axis::kC}};
  if (pixels.channels == 1) {
    spec.shape.pop_back();
    spec.axes.pop_back();
  }
  return LayoutOf(std::move(spec));
}

}  // namespace

absl::StatusOr<Pixels> DecodePicture(std::string_view file) {
  if (file.starts_with("\x89PNG")) return DecodePng(file);
  if (file.starts_with("\xff\xd8")) return DecodeJpeg(file);
  return absl::InvalidArgumentError(
      file.empty() ? "it is empty"
                   : "it is neither PNG nor JPEG; convert it, or take its bytes with --format raw");
}

absl::StatusOr<TensorSet> WrapPixels(Pixels pixels) {
  const auto kept = std::make_shared<Pixels>(std::move(pixels));
  return TensorSet::Wrap(
      PictureLayout(*kept),
      {{.data = kept->bytes.data(), .size = kept->bytes.size(), .holder = kept}});
}

}  // namespace tensorbroker::cli
