// A frame goes to another process, which answers with a frame of its own.

#include <cmath>

#include "absl/strings/str_format.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

int Rounds(const Run& run) { return run.quick() ? 40 : 1000; }

void CompareTrips(Run& run, const std::string& key, Waiting waiting, const Daemon& daemon) {
  const Peer ours = Tensorbroker(daemon.dir());
  std::vector<Side> sides = {TripSide(kOurs, ours, {.waiting = waiting})};
  // A rival has the shortest queue, with which it is fastest.
  for (const Peer& rival : Rivals()) {
    sides.push_back(TripSide(rival.name, rival, {.waiting = waiting, .depth = 1}));
  }
  sides.push_back(TripSide("floor", PeerOver("floor", FloorTopic), {.waiting = waiting}));
  sides.push_back(TripSide("borrowed", ours, {.waiting = waiting, .borrowed = true}));
  run.Compare(key, Rounds(run), sides);
}

void MeasureRoundTrips(Run& run) {
  const Daemon daemon;
  const Roudi roudi;
  {
    const CoresAwake awake;
    CompareTrips(run, "poll_rtt_ns", Waiting::kPoll, daemon);
  }
  run.RecordCloseRounds("poll_rtt_ns", "floor");
  CompareTrips(run, "sleep_rtt_ns", Waiting::kSleep, daemon);
  for (const Peer& rival : Rivals()) {
    run.AtLeast("poll_rtt_ns", rival.name, kOurs, rival.name == "iceoryx" ? 5 : 2);
    for (const char* key : {"poll_rtt_ns_p99", "sleep_rtt_ns", "sleep_rtt_ns_p99"}) {
      run.AtLeast(key, rival.name, kOurs, 1);
    }
  }
  run.AtMost("poll_rtt_ns_close", "borrowed", "floor", 1.8);
  run.AtMost("sleep_rtt_ns", kOurs, "floor", 1.08);
}

void MeasureCalls(Run& run) {
  const Daemon daemon;
  const auto compare = [&](const std::string& key, Waiting waiting) {
    std::vector<Side> sides;
    for (const Peer& peer : Services(daemon.dir()))
      sides.push_back(TripSide(peer.name, peer, {.waiting = waiting, .depth = 1}));
    run.Compare(key, Rounds(run), sides);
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
  run.Compare("size_rtt_ns", Rounds(run), {side("64B", 64), side("24MB", 24'000'000)});
  const double change = run.Ratio("size_rtt_ns", "24MB", "64B") - 1;
  run.Target("24 MB frames within 10% of 64 B ones", absl::StrFormat("%+.1f%%", change * 100),
             std::abs(change) <= 0.1);
}

const Section kRoundTripSection("round_trip", MeasureRoundTrips);
const Section kCallSection("request_reply", MeasureCalls);
const Section kFrameSizeSection("frame_size", MeasureFrameSizes);

}  // namespace
}  // namespace tensorbroker::bench
