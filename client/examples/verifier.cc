// Stands where a model would: checks every value of 30 tensors of "input" against the picture.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "or_exit.h"
#include "picture.h"
#include "tensorbroker/client.h"

namespace tb = tensorbroker;
using examples::OrExit;

constexpr int kFrames = 30;

int main(int argc, char** argv) {
  if (argc != 2) OrExit(absl::InvalidArgumentError("usage: example_verifier PICTURE"));
  const tb::Tensor picture = OrExit(OrExit(examples::LoadRgb(argv[1])).tensor());
  const tb::Tensor planar = OrExit(OrExit(picture.Transpose({2, 0, 1})).Contiguous());
  const tb::TensorMapping wanted = OrExit(planar.Map(tb::MapMode::kRead));
  const absl::Span<const uint8_t> pixels = OrExit(wanted.elements<const uint8_t>());

  const tb::Client client = OrExit(tb::Client::Connect());
  tb::Subscriber input = OrExit(client.Subscribe("input", {.max_held = 1}));
  for (int n = 0; n < kFrames; ++n) {
    const tb::Frame frame = OrExit(input.Receive(absl::Seconds(10)));
    const tb::TensorMapping mapping = OrExit(OrExit(frame.tensor()).Map(tb::MapMode::kRead));
    const auto same = [](float value, uint8_t pixel) {
      return std::abs((value + 1) * 127.5 - pixel) < 0.01;
    };
    if (!std::ranges::equal(OrExit(mapping.elements<const float>()), pixels, same)) {
      OrExit(absl::DataLossError("a tensor differs from the picture"));
    }
  }
  std::cout << "pixels match: " << kFrames << " tensors of " << input.layout().ToString() << '\n';
}
