// A frame goes to another process, which answers with a frame of its own.

#include <cmath>

#include "absl/strings/str_format.h"
#include "tensorbroker/service.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

Side TripSide(const std::string& name, const Peer& peer, const Setup& setup) {
  return {name, [=] { return TimeTrips(peer, setup); }};
}

void CompareTrips(Run& run, const std::string& key, Waiting waiting, const Daemon& daemon) {
  std::vector<Side> sides = {TripSide(kOurs, Tensorbroker(daemon.dir()), {.waiting = waiting})};
  // We have our defaults. A rival has the shortest queue, with which it is fastest.
  for (const Peer& rival : Rivals()) {
    sides.push_back(TripSide(rival.name, rival, {.waiting = waiting, .depth = 1}));
  }
  sides.push_back(TripSide("floor", PeerOver("floor", FloorTopic), {.waiting = waiting}));
  run.Compare(key, run.quick() ? 5 : 25, sides);
}

void MeasureRoundTrips(Run& run) {
  const Daemon daemon;
  const Roudi roudi;
  {
    const CoresAwake awake;
    CompareTrips(run, "poll_rtt_ns", Waiting::kPoll, daemon);
  }
  CompareTrips(run, "sleep_rtt_ns", Waiting::kSleep, daemon);
  for (const Peer& rival : Rivals()) {
    run.AtLeast("poll_rtt_ns", rival.name, kOurs, rival.name == "iceoryx" ? 5 : 1);
    for (const char* key : {"poll_rtt_ns_p99", "sleep_rtt_ns", "sleep_rtt_ns_p99"}) {
      run.AtLeast(key, rival.name, kOurs, 1);
    }
  }
  run.AtMost("poll_rtt_ns", kOurs, "floor", 2.5);
  run.AtMost("sleep_rtt_ns", kOurs, "floor", 1.15);
}

void MeasureCalls(Run& run) {
  const Daemon daemon;
  const auto compare = [&](const std::string& key, Waiting waiting) {
    std::vector<Side> sides;
    for (const Peer& peer : Services(daemon.dir())) {
      sides.push_back(TripSide(
          peer.name, peer,
          {.waiting = waiting, .depth = peer.name == kOurs ? ServeOptions().max_outstanding : 1}));
    }
    run.Compare(key, run.quick() ? 3 : 25, sides);
    if (sides.size() > 1) run.AtLeast(key, sides.back().name, kOurs, 1);
  };
  {
    const CoresAwake awake;
    compare("poll_call_ns", Waiting::kPoll);
  }
  compare("sleep_call_ns", Waiting::kSleep);
}

void MeasureFrameSizes(Run& run) {
  const Daemon daemon;
  const CoresAwake awake;
  const auto side = [&daemon](const std::string& name, size_t bytes) {
    // Few slots, so that two pools of large frames fit a small board.
    return TripSide(name, Tensorbroker(daemon.dir()), {.bytes = bytes, .depth = 1});
  };
  auto p50 =
      run.Compare("size_rtt_ns", run.quick() ? 7 : 31, {side("64B", 64), side("24MB", 24'000'000)});
  const double change = p50["24MB"] / p50["64B"] - 1;
  run.Target("24 MB frames within 10% of 64 B ones", absl::StrFormat("%+.1f%%", change * 100),
             std::abs(change) <= 0.1);
}

const Section kRoundTripSection("round_trip", MeasureRoundTrips);
const Section kCallSection("request_reply", MeasureCalls);
const Section kFrameSizeSection("frame_size", MeasureFrameSizes);

}  // namespace
}  // namespace tensorbroker::bench
