#include "client/cli/files/pixels.h"

#include <cstring>

#include "shm/layout/arithmetic.h"
#include "tensorbroker/image.h"

namespace tensorbroker::cli {

absl::StatusOr<Pixels> Pixels::Create(int64_t width, int64_t height, int channels,
                                      int sample_bytes) {
  if (width > kMaxImageSide || height > kMaxImageSide || width * height > kMaxPicturePixels) {
    return internal::Invalid(
        "a picture of %dx%d is over the limit of %d pixels, or %d a side; use .npy", width, height,
        kMaxPicturePixels, kMaxImageSide);
  }
  Pixels pixels = {static_cast<int>(width), static_cast<int>(height), channels, sample_bytes};
  pixels.bytes.resize(pixels.height * pixels.row_bytes());
  return pixels;
}

Pixels Pixels::Select(const std::vector<int>& wanted) const {
  Pixels result = {width, height, static_cast<int>(wanted.size()), sample_bytes};
  result.bytes.reserve(height * result.row_bytes());
  for (size_t pixel = 0; pixel < bytes.size(); pixel += pixel_bytes()) {
    for (const size_t channel : wanted) {
      for (int byte = 0; byte < sample_bytes; ++byte)
        result.bytes.push_back(bytes[pixel + channel * sample_bytes + byte]);
    }
  }
  return result;
}

Pixels Pixels::Narrow() const {
  if (sample_bytes == 1) return *this;
  Pixels result = {width, height, channels, 1, std::vector<uint8_t>(bytes.size() / 2)};
  for (size_t index = 0; index < result.bytes.size(); ++index) {
    uint16_t sample = 0;
    std::memcpy(&sample, &bytes[2 * index], sizeof(sample));
    result.bytes[index] = sample >> 8;
  }
  return result;
}

}  // namespace tensorbroker::cli
