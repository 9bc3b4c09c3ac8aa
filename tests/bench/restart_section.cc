// The daemon after a restart.

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tensorbroker/client.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

// Milliseconds from starting a daemon until it has answered a client that was there before.
Samples TimeRestarts(int buffers, int restarts) {
  UseAllDescriptors();
  test::PrivateDaemon daemon({.store_size = 2000, .as_root = true});
  const Client client = Must(Client::Connect({.runtime_dir = daemon.dir()}));
  for (int index = 0; index < buffers; ++index) Must(CreatePage(client).Bind(absl::StrCat(index)));
  Samples samples;
  for (int restart = 0; restart < restarts; ++restart) {
    daemon.Kill();
    const int64_t start = NowNanos();
    daemon.Launch();
    Must(client.ListNames("0"));
    samples.push_back(static_cast<double>(NowNanos() - start) / 1e6);
  }
  return samples;
}

void MeasureRestart(Run& run) {
  const auto side = [](const std::string& name, int buffers) {
    return Side{name, [buffers] { return InChild([&] { return TimeRestarts(buffers, 5); }); }};
  };
  const double full = run.Compare("restart_ms", run.quick() ? 1 : 4,
                                  {side("1000_buffers", 1000), side("empty", 0)})["1000_buffers"];
  run.Target("serving within 100 ms of a restart, with 1,000 buffers",
             absl::StrFormat("%.0f ms", full), full <= 100);
}

const Section kRestartSection("restart", MeasureRestart);

}  // namespace
}  // namespace tensorbroker::bench
