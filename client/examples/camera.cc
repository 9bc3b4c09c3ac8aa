// Publishes a picture on the stream "camera", 30 times a second.

#include <chrono>
#include <thread>

#include "or_exit.h"
#include "picture.h"
#include "tensorbroker/client.h"

namespace tb = tensorbroker;
using examples::OrExit;

int main(int argc, char** argv) {
  if (argc != 2) OrExit(absl::InvalidArgumentError("usage: example_camera PICTURE"));
  const tb::TensorSet picture = OrExit(examples::LoadRgb(argv[1]));

  const tb::Client client = OrExit(tb::Client::Connect());
  // A fixed pool: two slots keep the newest frames, one is being written, and subscribers may hold
  // four. Without `slots`, the pool grows as subscribers join.
  tb::Publisher camera = OrExit(client.CreateStream(
      "camera", {.layout = picture.layout().spec(), .depth = 2, .loans = 1, .slots = 7}));
  while (true) {
    tb::Loan loan = OrExit(camera.Acquire());
    OrExit(loan.CopyFrom(picture));  // A real camera would capture straight into the loan.
    OrExit(camera.Publish(std::move(loan), {.timestamp_ns = tb::MonotonicNanos()}));
    std::this_thread::sleep_for(std::chrono::milliseconds(33));
  }
}
