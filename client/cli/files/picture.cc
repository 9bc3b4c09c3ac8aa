#include "client/cli/files/picture.h"

#include <stb_image.h>
#include <stb_image_write.h>

#include <climits>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/files/picture_metadata.h"
#include "shm/layout/pixel_formats.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/image.h"

namespace tensorbroker::cli {
namespace {

constexpr int kJpegQuality = 95;
constexpr int kMaxJpegSide = 65535;

struct PictureSize {
  int width = 0;
  int height = 0;
  int channels = 0;
};

absl::Status CheckPixelCount(int64_t width, int64_t height) {
  if (width <= kMaxImageSide && height <= kMaxImageSide && width * height <= kMaxPicturePixels) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("a picture of %dx%d is over the limit of %d pixels, or %d a side; use .npy",
                      width, height, kMaxPicturePixels, kMaxImageSide));
}

absl::Status Undecodable() {
  const char* reason = stbi_failure_reason();
  const bool known = reason != nullptr && *reason != '\0';
  // stb's reason can quote the file's own bytes.
  return absl::InvalidArgumentError(absl::StrCat("the picture is truncated, damaged or too large",
                                                 known ? " (" + Escape(reason) + ")" : ""));
}

LayoutSpec PictureLayout(const PictureSize& size, bool deep) {
  if (!deep && size.channels == 1) return Gray8(size.width, size.height);
  if (!deep && size.channels == 3) return Rgb(size.width, size.height);
  if (!deep && size.channels == 4) return Rgba(size.width, size.height);
  TensorSpec spec = {.dtype = deep ? DType::kUint16 : DType::kUint8,
                     .shape = {size.height, size.width, size.channels},
                     .name = "pixels",
                     .axes = {Axis::kH, Axis::kW, Axis::kC}};
  if (size.channels == 1) {
    spec.shape.pop_back();
    spec.axes.pop_back();
  }
  return LayoutOf(std::move(spec));
}

// `stored` is dense, with a byte a channel.
absl::StatusOr<TensorSet> Upright(const std::byte* stored, PictureSize size, Orientation turn) {
  int64_t row_step = int64_t{size.width} * size.channels;
  int64_t column_step = size.channels;
  if (turn.transpose) {
    std::swap(size.width, size.height);
    std::swap(row_step, column_step);
  }
  TB_ASSIGN_OR_RETURN(TensorSet upright, TensorSet::CreateLocal(PictureLayout(size, false)));
  TB_ASSIGN_OR_RETURN(const Mapping mapping, upright.Map(MapMode::kWrite));
  std::byte* to = mapping.data();
  for (int y = 0; y < size.height; ++y) {
    const std::byte* row = stored + (turn.reverse_rows ? size.height - 1 - y : y) * row_step;
    for (int x = 0; x < size.width; ++x, to += size.channels) {
      std::memcpy(to, row + (turn.reverse_columns ? size.width - 1 - x : x) * column_step,
                  size.channels);
    }
  }
  return upright;
}

struct Pixels {
  PictureSize size;
  std::vector<uint8_t> bytes;  // Dense, and red first.
};

// `order` is that of the channels now, as "BGRX". One that is unused is left out.
void PutRedFirst(std::string_view order, Pixels& pixels) {
  const std::string_view wanted = order.find('A') == std::string_view::npos ? "RGB" : "RGBA";
  if (order == wanted) return;
  std::vector<uint8_t> reordered;
  reordered.reserve(pixels.bytes.size());
  for (size_t pixel = 0; pixel < pixels.bytes.size(); pixel += order.size()) {
    for (const char channel : wanted)
      reordered.push_back(pixels.bytes[pixel + order.find(channel)]);
  }
  pixels.bytes = std::move(reordered);
  pixels.size.channels = static_cast<int>(wanted.size());
}

absl::StatusOr<Pixels> PixelsOf(const Tensor& tensor) {
  absl::Span<const int64_t> shape = tensor.shape();
  while (shape[0] == 1 && (shape.size() > 3 || (shape.size() == 3 && shape[2] > 4))) {
    shape.remove_prefix(1);
  }
  const int64_t channels = shape.size() == 3 ? shape[2] : 1;
  const internal::PixelFormatInfo* const format =
      internal::InfoOf(tensor.set().layout().image().value_or(ImageTag{}).format);
  if (shape.size() > 3 || channels > 4 || (format != nullptr && format->planes[0].in_pairs)) {
    return absl::InvalidArgumentError(absl::StrCat(
        tensor.layout().ToString(), " is not [H, W] or [H, W, 1 to 4] grey or RGB; use .npy"));
  }
  TB_RETURN_IF_ERROR(CheckPixelCount(shape[1], shape[0]));
  Pixels pixels = {
      {static_cast<int>(shape[1]), static_cast<int>(shape[0]), static_cast<int>(channels)},
      std::vector<uint8_t>(tensor.byte_size())};
  TB_RETURN_IF_ERROR(tensor.CopyTo(pixels.bytes.data(), pixels.bytes.size()));
  if (format != nullptr && channels > 1 && std::ssize(format->channels) == channels) {
    PutRedFirst(format->channels, pixels);
  }
  return pixels;
}

absl::StatusOr<std::string> EncodePicture(const Tensor& tensor, bool jpeg) {
  if (tensor.dtype() != DType::kUint8 || tensor.rank() < 2 || tensor.element_count() == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("a picture is uint8 rows and columns, and this is ",
                     tensor.layout().ToString(), "; use .npy"));
  }
  TB_ASSIGN_OR_RETURN(const Pixels pixels, PixelsOf(tensor));
  const auto [width, height, channels] = pixels.size;
  if (jpeg && (channels % 2 == 0 || width > kMaxJpegSide || height > kMaxJpegSide)) {
    return absl::InvalidArgumentError("JPEG has no alpha and no side over 65,535; use .png");
  }
  std::string file;
  const auto append = [](void* to, void* data, int size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
  };
  const uint8_t* data = pixels.bytes.data();
  const int written =
      jpeg ? stbi_write_jpg_to_func(append, &file, width, height, channels, data, kJpegQuality)
           : stbi_write_png_to_func(append, &file, width, height, channels, data, 0);
  if (written == 0) return absl::ResourceExhaustedError("no memory to encode the picture");
  return file;
}

}  // namespace

absl::StatusOr<TensorSet> DecodePicture(std::string_view file) {
  const bool png = file.starts_with("\x89PNG");
  // stb would try its other decoders too, and one of them takes almost anything for a picture.
  if (!png && !file.starts_with("\xff\xd8")) {
    return absl::InvalidArgumentError(
        file.empty()
            ? "it is empty"
            : "it is neither PNG nor JPEG; convert it, or take its bytes with --format raw");
  }
  if (file.size() > INT_MAX) return absl::InvalidArgumentError("a picture may be at most 2 GiB");
  const auto* data = reinterpret_cast<const stbi_uc*>(file.data());
  const int length = static_cast<int>(file.size());

  PictureSize size;
  auto& [width, height, channels] = size;
  if (stbi_info_from_memory(data, length, &width, &height, &channels) == 0) return Undecodable();
  TB_RETURN_IF_ERROR(CheckPixelCount(width, height));
  TB_RETURN_IF_ERROR(png ? CheckPngChecksums(file) : CheckJpegEnd(file));
  const bool deep = stbi_is_16_bit_from_memory(data, length) != 0;
  // Asking for a count of channels keeps a PNG's one transparent colour from adding another.
  int ignored = 0;
  const auto decode = [&](auto load) -> void* {
    return load(data, length, &size.width, &size.height, &ignored, size.channels);
  };
  const std::shared_ptr<void> pixels(
      deep ? decode(stbi_load_16_from_memory) : decode(stbi_load_from_memory), stbi_image_free);
  if (pixels == nullptr) return Undecodable();
  if (const Orientation turn = png ? Orientation() : JpegOrientation(file); turn != Orientation()) {
    return Upright(static_cast<const std::byte*>(pixels.get()), size, turn);
  }
  const size_t bytes = static_cast<size_t>(width) * height * channels * (deep ? 2 : 1);
  return TensorSet::Wrap(PictureLayout(size, deep),
                         {{.data = pixels.get(), .size = bytes, .holder = pixels}});
}

absl::StatusOr<std::string> EncodePng(const Tensor& tensor) { return EncodePicture(tensor, false); }
absl::StatusOr<std::string> EncodeJpeg(const Tensor& tensor) { return EncodePicture(tensor, true); }

}  // namespace tensorbroker::cli
