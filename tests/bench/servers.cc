#include "tests/bench/servers.h"

namespace tensorbroker::bench {

Daemon::Daemon() : PrivateDaemon({.as_root = true}) {
  InChild([this] {
    Must(Connect().ListNames());
    return Samples();
  });
}

Roudi::Roudi()
    : process_({TENSORBROKER_ROUDI, "--log-level", "error"},
               {.merge_stderr = true, .death_signal = SIGTERM}) {
  for (std::string said; !said.ends_with("RouDi is ready for clients");) {
    const std::string next = process_.Read(1);
    if (next.empty())
      throw std::runtime_error("iox-roudi did not start; stop any other one. It said: " + said);
    said += next;
  }
}

// SIGKILL alone would leave its shared memory behind.
Roudi::~Roudi() {
  process_.Signal(SIGTERM);
  test::Eventually([this] { return process_.ended(); });
}

}  // namespace tensorbroker::bench
