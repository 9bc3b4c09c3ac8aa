// One process sends all that it can to several, and what they get is counted.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr uint32_t kFanOutDepth = 256;  // The longest queue that iceoryx has.

// A side's figure is its best, of each way of waiting, with and without loss.
Samples BestFanOut(const Peer& peer, uint32_t subscribers, absl::Duration duration) {
  double most = 0;
  for (const Waiting waiting : {Waiting::kPoll, Waiting::kYield, Waiting::kSleep}) {
    for (const bool lossless : {false, true}) {
      const Setup setup = {waiting, sizeof(Line), kFanOutDepth, subscribers, lossless};
      most = std::max(most, CountDeliveries(peer, setup, duration));
    }
  }
  return {most};
}

void MeasureFanOut(Run& run) {
  const Daemon daemon;
  const Roudi roudi;
  const CoresAwake awake;
  const absl::Duration duration = absl::Milliseconds(run.quick() ? 20 : 100);
  for (const uint32_t subscribers : {1, 4, 16}) {
    const auto side = [=](const Peer& peer) {
      return Side{peer.name, std::bind_front(BestFanOut, peer, subscribers, duration)};
    };
    std::vector<Side> sides = {side(Tensorbroker(daemon.dir()))};
    for (const Peer& rival : Rivals()) sides.push_back(side(rival));
    const std::string key = absl::StrCat("delivered_fps_", subscribers);
    run.Compare(key, run.quick() ? 1 : 5, sides);
    for (const Peer& rival : Rivals()) run.AtLeast(key, kOurs, rival.name, 1);
  }
}

const Section kFanOutSection("fan_out", MeasureFanOut);

}  // namespace
}  // namespace tensorbroker::bench
