// A picture as the codecs have it.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_PIXELS_H_
#define TENSORBROKER_CLIENT_CLI_FILES_PIXELS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorbroker::cli {

inline constexpr int64_t kMaxPicturePixels = int64_t{1} << 27;

// Rows with no gaps, of grey, grey and alpha, RGB or RGBA.
struct Pixels {
  int width = 0;
  int height = 0;
  int channels = 0;
  int sample_bytes = 1;  // Or 2, in this machine's byte order.
  std::vector<uint8_t> bytes = {};

  // Black. It fails past the limits of a picture.
  static absl::StatusOr<Pixels> Create(int64_t width, int64_t height, int channels,
                                       int sample_bytes = 1);

  size_t pixel_bytes() const { return static_cast<size_t>(channels) * sample_bytes; }
  size_t row_bytes() const { return width * pixel_bytes(); }
  uint8_t* row(size_t y) { return &bytes[y * row_bytes()]; }
  const uint8_t* row(size_t y) const { return &bytes[y * row_bytes()]; }

  // With these of its channels, in this order.
  Pixels Select(const std::vector<int>& wanted) const;

  // With the top 8 bits of each sample.
  Pixels Narrow() const;
};

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_PIXELS_H_
