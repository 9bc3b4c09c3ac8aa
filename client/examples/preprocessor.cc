// Turns each RGB frame of "camera" into a float32 [1, 3, H, W] tensor from -1 to 1, and forwards
// the frame on the stream "input" with that tensor beside it. Once the camera has gone, it prints
// how long frames took to arrive.

#include <algorithm>
#include <cstdio>
#include <vector>

#include "or_exit.h"
#include "tensorbroker/client.h"

namespace tb = tensorbroker;
using examples::OrExit;

void Normalise(const tb::Frame& frame, const tb::Loan& loan) {
  const tb::TensorMapping from = OrExit(OrExit(frame.tensor()).Map(tb::MapMode::kRead));
  const tb::TensorMapping to = OrExit(OrExit(loan.tensor()).Map(tb::MapMode::kWrite));
  const absl::Span<const uint8_t> rgb = OrExit(from.elements<const uint8_t>());
  const absl::Span<float> planes = OrExit(to.elements<float>());
  const size_t pixels = std::min(rgb.size(), planes.size()) / 3;
  for (size_t channel = 0; channel < 3; ++channel) {
    for (size_t i = 0; i < pixels; ++i) {
      planes[channel * pixels + i] = static_cast<float>(rgb[i * 3 + channel]) / 127.5F - 1;
    }
  }
}

int main() {
  const tb::Client client = OrExit(tb::Client::Connect());
  tb::Subscriber camera =
      OrExit(client.Subscribe("camera", {.delivery = tb::Delivery::kLatest, .max_held = 1}));
  const tb::ImageTag image = camera.layout().image().value_or(tb::ImageTag{});
  const tb::TensorSpec spec = {.dtype = tb::DType::kFloat32,
                               .shape = {1, 3, image.height, image.width},
                               .name = "normalised"};
  tb::Publisher input =
      OrExit(client.CreateStream("input", {.layout = tb::LayoutOf(spec), .depth = 1, .loans = 1}));

  std::vector<double> delays;
  while (true) {
    const absl::StatusOr<tb::Frame> frame = camera.Receive(absl::Seconds(10));
    // UNAVAILABLE: the publisher has gone. OUT_OF_RANGE: it has ended the stream.
    if (absl::IsUnavailable(frame.status()) || absl::IsOutOfRange(frame.status())) break;
    OrExit(frame.status());
    delays.push_back(static_cast<double>(tb::MonotonicNanos() - frame->timestamp_ns()) / 1e3);

    tb::Loan loan = OrExit(input.Acquire());
    Normalise(*frame, loan);
    OrExit(input.Forward(*frame, {.tensors = &loan}));  // The picture is not copied.
  }
  OrExit(input.End());

  if (delays.empty()) return 0;
  std::ranges::sort(delays);
  std::printf("latency from Publish to Receive over %zu frames: median %.0f us, worst %.0f us\n",
              delays.size(), delays[delays.size() / 2], delays.back());
}
