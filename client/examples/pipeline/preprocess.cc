// Scales the middle square of each RGB frame of "camera" to SIZE x SIZE, normalises it as ImageNet
// models expect, and forwards the frame on "input", with that float32 [1, 3, SIZE, SIZE] beside it.

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "stage.h"

namespace tb = tensorbroker;
using examples::OrExit;

constexpr std::array<float, 3> kMean = {0.485F, 0.456F, 0.406F};
constexpr std::array<float, 3> kDeviation = {0.229F, 0.224F, 0.225F};
constexpr int kLargestSize = 4096;

// The pixels along one axis that are averaged into output pixel `i`.
std::pair<int64_t, int64_t> Box(int64_t i, int64_t extent, int64_t side, int64_t size) {
  const int64_t margin = (extent - side) / 2;
  const int64_t first = i * side / size;
  return {margin + first, margin + std::max(first + 1, (i + 1) * side / size)};
}

void Preprocess(const tb::Frame& frame, const tb::Loan& loan) {
  const tb::ImageTag image = frame.layout().image().value_or(tb::ImageTag{});
  if (image.format != tb::PixelFormat::kRgb) {
    OrExit(absl::InvalidArgumentError("the camera sends " + frame.layout().ToString() +
                                      "; convert it to video/x-raw,format=RGB"));
  }
  const tb::TensorMapping from = OrExit(OrExit(frame.tensor()).Map(tb::MapMode::kRead));
  const tb::TensorMapping to = OrExit(OrExit(loan.tensor()).Map(tb::MapMode::kWrite));
  const uint8_t* const pixels = OrExit(from.data<const uint8_t>());
  const absl::Span<const int64_t> strides = from.strides();  // GStreamer pads its rows.
  const absl::Span<float> planes = OrExit(to.elements<float>());
  const int64_t size = to.shape().back();
  const int64_t side = std::min(image.width, image.height);

  for (int64_t i = 0; i < size * size; ++i) {
    const auto [top, bottom] = Box(i / size, image.height, side, size);
    const auto [left, right] = Box(i % size, image.width, side, size);
    for (int64_t c = 0; c < 3; ++c) {
      int64_t sum = 0;
      for (int64_t y = top; y < bottom; ++y) {
        for (int64_t x = left; x < right; ++x) {
          sum += pixels[y * strides[0] + x * strides[1] + c * strides[2]];
        }
      }
      const float level =
          static_cast<float>(sum) / static_cast<float>(255 * (bottom - top) * (right - left));
      planes[c * size * size + i] = (level - kMean[c]) / kDeviation[c];
    }
  }
}

int main(int argc, char** argv) {
  int size = 224;
  if (argc > 2 || (argc == 2 && !absl::SimpleAtoi(argv[1], &size)) || size < 1 ||
      size > kLargestSize) {
    OrExit(absl::InvalidArgumentError("usage: pipeline_preprocess [SIZE], from 1 to 4096"));
  }
  examples::RunStage(
      "camera", "input",
      tb::LayoutOf({.dtype = tb::DType::kFloat32, .shape = {1, 3, size, size}, .name = "input"}),
      Preprocess);
}
