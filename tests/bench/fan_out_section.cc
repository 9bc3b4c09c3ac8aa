// One process sends all that it can to several, and what they get is counted.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr uint32_t kFanOutDepth = 256;  // The longest queue that iceoryx has.

// Tries each way of waiting, with and without loss, and keeps the one that delivers most.
Side BestFanOut(const Peer& peer, uint32_t subscribers, absl::Duration duration) {
  Setup best;
  double most = 0;
  for (const Waiting waiting : {Waiting::kPoll, Waiting::kYield, Waiting::kSleep}) {
    for (const bool lossless : {false, true}) {
      const Setup setup = {waiting, sizeof(Line), kFanOutDepth, subscribers, lossless};
      const double rate = CountDeliveries(peer, setup, duration);
      if (rate > most) best = setup;
      most = std::max(most, rate);
    }
  }
  return {peer.name, [=] { return Samples{CountDeliveries(peer, best, duration)}; }};
}

void MeasureFanOut(Run& run) {
  const Daemon daemon;
  const Roudi roudi;
  const absl::Duration duration = absl::Milliseconds(run.quick() ? 30 : 200);
  for (const uint32_t subscribers : {1, 4, 16}) {
    std::vector<Side> sides = {BestFanOut(Tensorbroker(daemon.dir()), subscribers, duration)};
    for (const Peer& rival : Rivals()) sides.push_back(BestFanOut(rival, subscribers, duration));
    const std::string key = absl::StrCat("delivered_fps_", subscribers);
    run.Compare(key, run.quick() ? 1 : 7, sides);
    for (const Peer& rival : Rivals()) run.AtLeast(key, kOurs, rival.name, 1);
  }
}

const Section kFanOutSection("fan_out", MeasureFanOut);

}  // namespace
}  // namespace tensorbroker::bench
