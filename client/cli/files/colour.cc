#include "client/cli/files/colour.h"

#include <libyuv/convert_argb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

#include "shm/layout/arithmetic.h"
#include "shm/layout/pixel_formats.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/image.h"

namespace tensorbroker::cli {
namespace {

using internal::PixelFormatInfo;

constexpr int64_t kMostRowsOfBt601 = 576;

// The planes "Y", "U" and "V", with 8 bits a sample.
using YuvPlanes = std::map<char, Pixels>;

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

// `order` names the bytes of two pixels, as "YUYV".
YuvPlanes Unpack(Pixels packed, std::string_view order) {
  const auto place = [order](char channel) { return static_cast<int>(order.find(channel)); };
  YuvPlanes planes = {{'Y', packed.Select({place('Y')})}};
  packed.width /= 2;
  packed.channels = 4;
  for (const char channel : {'U', 'V'}) planes[channel] = packed.Select({place(channel)});
  return planes;
}

// A plane's name has a letter for each of its channels.
YuvPlanes Separate(const std::vector<Pixels>& stored, const PixelFormatInfo& format) {
  YuvPlanes planes;
  for (size_t index = 0; index < stored.size(); ++index) {
    const Pixels narrow = stored[index].Narrow();
    for (int channel = 0; channel < narrow.channels; ++channel)
      planes[format.planes[index].name[channel]] = narrow.Select({channel});
  }
  return planes;
}

absl::StatusOr<Pixels> YuvToRgb(const YuvPlanes& planes, const ImageTag& image) {
  const Pixels &y = planes.at('Y'), &u = planes.at('U'), &v = planes.at('V');
  const auto convert = u.height < y.height ? libyuv::I420ToARGBMatrix
                       : u.width < y.width ? libyuv::I422ToARGBMatrix
                                           : libyuv::I444ToARGBMatrix;
  TB_ASSIGN_OR_RETURN(Pixels bgrx, Pixels::Create(image.width, image.height, 4));
  convert(y.row(0), y.width, u.row(0), u.width, v.row(0), v.width, bgrx.row(0), 4 * bgrx.width,
          image.height > kMostRowsOfBt601 ? &libyuv::kYuvH709Constants : &libyuv::kYuvI601Constants,
          bgrx.width, bgrx.height);
  return RedFirst(bgrx, "BGRX");
}

absl::StatusOr<Pixels> Rgb565ToRgb(const Pixels& packed) {
  TB_ASSIGN_OR_RETURN(Pixels bgrx, Pixels::Create(packed.width, packed.height, 4));
  libyuv::RGB565ToARGB(packed.row(0), 2 * packed.width, bgrx.row(0), 4 * bgrx.width, bgrx.width,
                       bgrx.height);
  return RedFirst(bgrx, "BGRX");
}

// Bilinear, since libyuv has nothing for a mosaic: a colour that a pixel lacks is the mean of its
// neighbours that have it. `square` names the top left four, as "RGGB".
template <typename Sample>
absl::StatusOr<Pixels> Demosaic(const Pixels& mosaic, std::string_view square) {
  TB_ASSIGN_OR_RETURN(Pixels rgb, Pixels::Create(mosaic.width, mosaic.height, 3, sizeof(Sample)));
  const auto sample_at = [&mosaic](int x, int y) {
    Sample sample = 0;
    std::memcpy(&sample, mosaic.row(y) + x * sizeof(Sample), sizeof(Sample));
    return sample;
  };
  const auto colour_at = [square](int x, int y) {
    return std::string_view("RGB").find(square[y % 2 * 2 + x % 2]);
  };
  for (int y = 0; y < mosaic.height; ++y) {
    for (int x = 0; x < mosaic.width; ++x) {
      std::array<int, 3> sums = {}, counts = {};
      for (int row = std::max(y - 1, 0); row < std::min(y + 2, mosaic.height); ++row) {
        for (int column = std::max(x - 1, 0); column < std::min(x + 2, mosaic.width); ++column) {
          sums[colour_at(column, row)] += sample_at(column, row);
          ++counts[colour_at(column, row)];
        }
      }
      std::array<Sample, 3> pixel;
      for (size_t colour = 0; colour < pixel.size(); ++colour)
        pixel[colour] = sums[colour] / std::max(counts[colour], 1);
      pixel[colour_at(x, y)] = sample_at(x, y);
      std::memcpy(rgb.row(y) + x * sizeof(pixel), pixel.data(), sizeof(pixel));
    }
  }
  return rgb;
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
  std::vector<Pixels> planes;
  for (size_t index = 0; index < PlaneCount(picture.layout().image()->format); ++index) {
    TB_ASSIGN_OR_RETURN(planes.emplace_back(), PixelsOfTensor(*picture.tensor(index)));
  }
  const ImageTag& image = *picture.layout().image();
  const PixelFormatInfo& format = *internal::InfoOf(image.format);
  Pixels& first = planes.front();
  if (planes.size() > 1) return YuvToRgb(Separate(planes, format), image);
  if (format.planes[0].in_pairs) return YuvToRgb(Unpack(std::move(first), format.name), image);
  if (format.channels == "Y") return std::move(first);
  if (!format.channels.empty()) return RedFirst(first, format.channels);
  if (image.format == PixelFormat::kRgb565) return Rgb565ToRgb(first);
  return first.sample_bytes == 1 ? Demosaic<uint8_t>(first, format.name)
                                 : Demosaic<uint16_t>(first, format.name);
}

}  // namespace tensorbroker::cli
