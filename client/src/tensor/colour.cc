#include "tensorbroker/colour.h"

#include <libyuv/convert_argb.h>
#include <libyuv/convert_from_argb.h>
#include <libyuv/planar_functions.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/guard.h"
#include "client/src/tensor/device_memory.h"
#include "client/src/tensor/element.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/view_storage.h"
#include "shm/layout/arithmetic.h"
#include "shm/layout/pixel_formats.h"
#include "shm/status_macros.h"
#include "tensorbroker/image.h"

namespace tensorbroker {
namespace {
namespace colour {

using internal::PixelFormatInfo;

constexpr int64_t kMostRowsOfBt601 = 576;
constexpr int kStripRows = 8;  // So that what lies between two steps stays in the cache.

// Rows of `width` bytes.
struct Plane {
  uint8_t* row(int y) const { return data + int64_t{y} * stride; }

  uint8_t* data = nullptr;
  int stride = 0;
  int width = 0;
  int rows = 0;
};

bool HasPlainRows(const Tensor& tensor) {
  return tensor.strides()[0] <= INT_MAX / kStripRows &&
         internal::IsDense(tensor.dtype(), tensor.shape().subspan(1), tensor.strides().subspan(1));
}

// Of a tensor that has plain rows.
Plane PlaneOf(const TensorMapping& mapping) {
  return {reinterpret_cast<uint8_t*>(mapping.data()), static_cast<int>(mapping.strides()[0]),
          static_cast<int>(internal::DenseBytes(mapping.dtype(), mapping.shape().subspan(1))),
          static_cast<int>(mapping.shape()[0])};
}

// Converts a few rows at a time to libyuv's ARGB, whose bytes are B, G, R and A.
class StripConverter {
 public:
  StripConverter(const PixelFormatInfo& format, int width, bool bt709)
      : format_(format),
        width_(width),
        matrix_(bt709 ? &libyuv::kYuvH709Constants : &libyuv::kYuvI601Constants) {}

  // The result lasts until the next call.
  Plane Convert(absl::Span<const Plane> planes, int top, int rows) {
    used_ = 0;
    const Plane argb = Scratch(4 * width_, rows);
    const Plane first = {planes[0].row(top), planes[0].stride, planes[0].width, rows};
    if (planes.size() > 1) {
      FromYuv(Separate(planes, top, rows), argb);
    } else if (format_.planes[0].in_pairs) {
      FromYuv(Unpack(first), argb);
    } else if (format_.format == PixelFormat::kRgb565) {
      libyuv::RGB565ToARGB(first.data, first.stride, argb.data, argb.stride, width_, rows);
    } else {
      FromChannels(Narrow(first), argb);
    }
    return argb;
  }

 private:
  using Yuv = std::array<Plane, 3>;

  static size_t PlaceOf(char channel) { return std::string_view("YUV").find(channel); }

  Plane Scratch(int width, int rows) {
    if (used_ == scratch_.size()) scratch_.emplace_back(size_t{kStripRows} * width);
    return {scratch_[used_++].data(), width, width, rows};
  }

  // The top 8 bits of each sample, which are its second byte.
  Plane Narrow(const Plane& from) { return format_.dtype == DType::kUint8 ? from : Split(from)[1]; }

  // The even bytes of each row, and the odd ones.
  std::array<Plane, 2> Split(const Plane& from) {
    const Plane even = Scratch(from.width / 2, from.rows), odd = Scratch(from.width / 2, from.rows);
    libyuv::SplitUVPlane(from.data, from.stride, even.data, even.stride, odd.data, odd.stride,
                         even.width, even.rows);
    return {even, odd};
  }

  // A plane's name has a letter for each of its channels.
  Yuv Separate(absl::Span<const Plane> planes, int top, int rows) {
    Yuv yuv;
    for (size_t index = 0; index < planes.size(); ++index) {
      const auto& [name, channels, across, down, in_pairs] = format_.planes[index];
      const Plane& whole = planes[index];
      const Plane strip =
          Narrow({whole.row(top / down), whole.stride, whole.width, (rows + down - 1) / down});
      const std::array<Plane, 2> parts = channels == 2 ? Split(strip) : std::array{strip, strip};
      for (int part = 0; name[part] != '\0'; ++part) yuv[PlaceOf(name[part])] = parts[part];
    }
    return yuv;
  }

  // The format's name has a letter for each byte of two pixels, as in "YUYV".
  Yuv Unpack(const Plane& packed) {
    const size_t luma = format_.name.starts_with('Y') ? 0 : 1;
    const size_t u = format_.name.find('U') < 2 ? 0 : 1;
    const std::array<Plane, 2> halves = Split(packed), chroma = Split(halves[1 - luma]);
    return {halves[luma], chroma[u], chroma[1 - u]};
  }

  void FromYuv(const Yuv& yuv, const Plane& argb) const {
    const auto& [y, u, v] = yuv;
    const internal::PlaneInfo& chroma = format_.planes.back();
    const auto convert = chroma.down == 2                        ? libyuv::I420ToARGBMatrix
                         : chroma.across == 2 || chroma.in_pairs ? libyuv::I422ToARGBMatrix
                                                                 : libyuv::I444ToARGBMatrix;
    convert(y.data, y.stride, u.data, u.stride, v.data, v.stride, argb.data, argb.stride, matrix_,
            width_, argb.rows);
  }

  void FromChannels(const Plane& from, const Plane& argb) const {
    const std::string_view order = format_.channels;
    if (order.size() < 4) {
      const auto widen = order == "Y"     ? libyuv::J400ToARGB
                         : order == "BGR" ? libyuv::RGB24ToARGB
                                          : libyuv::RAWToARGB;
      widen(from.data, from.stride, argb.data, argb.stride, width_, argb.rows);
      return;
    }
    alignas(16) std::array<uint8_t, 16> shuffle = {};  // For four pixels.
    for (size_t byte = 0; byte < shuffle.size(); ++byte)
      shuffle[byte] = byte / 4 * 4 + order.find("BGRB"[byte % 4]);
    libyuv::ARGBShuffle(from.data, from.stride, argb.data, argb.stride, shuffle.data(), width_,
                        argb.rows);
  }

  const PixelFormatInfo& format_;
  const int width_;
  const libyuv::YuvConstants* const matrix_;
  std::deque<std::vector<uint8_t>> scratch_;
  size_t used_ = 0;
};

// libyuv has nothing for a mosaic. A colour that a pixel lacks is the mean of its neighbours that
// have it. `square` names the top left four, as "RGGB", and `order` the channels to write.
template <typename From, typename To>
void Demosaic(const Plane& mosaic, std::string_view square, std::string_view order,
              const Plane& to) {
  constexpr int kLostBits = 8 * (sizeof(From) - sizeof(To));
  const int width = mosaic.width / static_cast<int>(sizeof(From));
  std::array<size_t, 4> channels;
  for (size_t place = 0; place < channels.size(); ++place)
    channels[place] = order.find(square[place]);
  const auto channel_at = [&channels](int x, int y) { return channels[y % 2 * 2 + x % 2]; };
  const auto sample_at = [&mosaic](int x, int y) {
    return internal::LoadAs<From>(reinterpret_cast<std::byte*>(mosaic.row(y)) + x * sizeof(From));
  };
  for (int y = 0; y < mosaic.rows; ++y) {
    for (int x = 0; x < width; ++x) {
      std::array<int, 3> sums = {}, counts = {};
      for (int row = std::max(y - 1, 0); row < std::min(y + 2, mosaic.rows); ++row) {
        for (int column = std::max(x - 1, 0); column < std::min(x + 2, width); ++column) {
          sums[channel_at(column, row)] += sample_at(column, row);
          ++counts[channel_at(column, row)];
        }
      }
      sums[channel_at(x, y)] = sample_at(x, y);
      counts[channel_at(x, y)] = 1;
      std::array<To, 3> pixel;
      for (size_t channel = 0; channel < pixel.size(); ++channel)
        pixel[channel] = sums[channel] / std::max(counts[channel], 1) >> kLostBits;
      internal::StoreAs(reinterpret_cast<std::byte*>(to.row(y)) + x * sizeof(pixel), pixel);
    }
  }
}

// Those of the picture that a crop was cut from.
int64_t WholeRows(const internal::StorageRef& picture) {
  const std::optional<ImageTag>& own = picture->layout().image();
  const std::optional<ImageTag>& whole = internal::Underlying(picture, 0).storage->layout().image();
  return whole.value_or(*own).height;
}

absl::Status Check(const TensorSet& picture, PixelFormat order, const Tensor& pixels) {
  if (!picture || !pixels) return internal::EmptyHandleError();
  if (!picture.layout().image())
    return internal::Invalid("it is not a picture; those have an ImageLayout");
  if (order != PixelFormat::kRgb && order != PixelFormat::kBgr)
    return internal::Invalid("a picture converts to RGB or BGR, not %s",
                             std::string(PixelFormatName(order)));
  const ImageTag& image = *picture.layout().image();
  const PixelFormatInfo& format = *internal::InfoOf(image.format);
  const Dims shape = {image.height, image.width, 3};
  const bool typed =
      pixels.dtype() == DType::kUint8 || (pixels.dtype() == format.dtype && format.is_mosaic());
  if (typed && pixels.shape() == shape && !pixels.is_tiled() && HasPlainRows(pixels))
    return absl::OkStatus();
  return internal::Invalid("the pixels must be %s with no gaps in a row, and are %s",
                           internal::FormatType(DType::kUint8, shape), pixels.layout().ToString());
}

// In the CPU's memory, with plain rows.
absl::StatusOr<TensorMapping> MapPlane(const Tensor& plane) {
  if (plane.is_tiled()) return internal::TiledError();
  TB_ASSIGN_OR_RETURN(const auto* const device, internal::DeviceOf(plane));
  if (device == nullptr && HasPlainRows(plane)) return plane.Map(MapMode::kRead);
  TB_ASSIGN_OR_RETURN(
      const Tensor dense,
      Tensor::CreateLocal({plane.dtype(), {plane.shape().begin(), plane.shape().end()}}));
  TB_RETURN_IF_ERROR(dense.CopyFrom(plane));
  return dense.Map(MapMode::kRead);
}

absl::Status Convert(const TensorSet& picture, PixelFormat order, const Tensor& pixels) {
  TB_RETURN_IF_ERROR(Check(picture, order, pixels));
  const ImageTag& image = *picture.layout().image();
  const PixelFormatInfo& format = *internal::InfoOf(image.format);
  std::vector<TensorMapping> mappings;
  std::vector<Plane> planes;
  while (planes.size() < format.planes.size()) {
    TB_ASSIGN_OR_RETURN(mappings.emplace_back(), MapPlane(*picture.tensor(planes.size())));
    planes.push_back(PlaneOf(mappings.back()));
  }
  TB_ASSIGN_OR_RETURN(TensorMapping target, pixels.Map(MapMode::kWrite));
  const Plane to = PlaneOf(target);
  if (format.is_mosaic()) {
    const auto demosaic = format.dtype == DType::kUint8     ? Demosaic<uint8_t, uint8_t>
                          : pixels.dtype() == DType::kUint8 ? Demosaic<uint16_t, uint8_t>
                                                            : Demosaic<uint16_t, uint16_t>;
    demosaic(planes[0], format.name, PixelFormatName(order), to);
    return target.Unmap();
  }
  const auto width = static_cast<int>(image.width);
  StripConverter converter(format, width, WholeRows(picture.storage()) > kMostRowsOfBt601);
  const auto pack = order == PixelFormat::kRgb ? libyuv::ARGBToRAW : libyuv::ARGBToRGB24;
  for (int top = 0; top < to.rows; top += kStripRows) {
    const Plane argb = converter.Convert(planes, top, std::min(kStripRows, to.rows - top));
    pack(argb.data, argb.stride, to.row(top), to.stride, width, argb.rows);
  }
  return target.Unmap();
}

}  // namespace colour
}  // namespace

absl::Status ConvertColour(const TensorSet& picture, PixelFormat order, const Tensor& pixels) {
  return internal::Guard(picture, pixels, [&] { return colour::Convert(picture, order, pixels); });
}

}  // namespace tensorbroker
