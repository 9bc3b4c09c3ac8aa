// Stands where a model would: checks every value of 30 frames of "input" against the picture.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <vector>

#include "or_exit.h"
#include "picture.h"
#include "tensorbroker/client.h"

namespace tb = tensorbroker;
using examples::OrExit;

constexpr int kFrames = 30;

// An RGB picture, with each colour in a plane of its own.
std::vector<uint8_t> PlanesOf(const tb::TensorSet& picture) {
  const tb::Tensor planar = OrExit(OrExit(picture.tensor()).Transpose({2, 0, 1}));
  std::vector<uint8_t> planes(planar.byte_size());
  OrExit(planar.CopyTo(planes.data(), planes.size()));
  return planes;
}

int main(int argc, char** argv) {
  if (argc != 2) OrExit(absl::InvalidArgumentError("usage: example_verifier PICTURE"));
  const std::vector<uint8_t> pixels = PlanesOf(OrExit(examples::LoadRgb(argv[1])));

  const tb::Client client = OrExit(tb::Client::Connect());
  tb::Subscriber input = OrExit(client.Subscribe("input", {.max_held = 1}));
  for (int n = 0; n < kFrames; ++n) {
    const tb::Frame frame = OrExit(input.Receive(absl::Seconds(10)));
    if (PlanesOf(frame) != pixels) OrExit(absl::DataLossError("a forwarded picture has changed"));
    const tb::TensorMapping mapping =
        OrExit(OrExit(frame.tensor("normalised")).Map(tb::MapMode::kRead));
    const auto same = [](float value, uint8_t pixel) {
      return std::abs((value + 1) * 127.5 - pixel) < 0.01;
    };
    if (!std::ranges::equal(OrExit(mapping.elements<const float>()), pixels, same)) {
      OrExit(absl::DataLossError("a tensor differs from the picture"));
    }
  }
  std::cout << "pixels match: " << kFrames << " pictures, each with " << input.layout().ToString()
            << '\n';
}
