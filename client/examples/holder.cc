// Takes two frames of "camera" and never lets go. Kill it, and the frames come back.

#include <unistd.h>

#include <iostream>

#include "or_exit.h"
#include "tensorbroker/client.h"

namespace tb = tensorbroker;
using examples::OrExit;

int main() {
  const tb::Client client = OrExit(tb::Client::Connect());
  tb::Subscriber camera = OrExit(client.Subscribe("camera", {.max_held = 2}));
  const tb::Frame first = OrExit(camera.Receive(absl::Seconds(10)));
  const tb::Frame second = OrExit(camera.Receive(absl::Seconds(10)));
  std::cout << "holding frames " << first.sequence() << " and " << second.sequence() << '\n'
            << std::flush;
  pause();
}
