// A frame goes to another process, which answers with a frame of its own.

#include <cmath>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tensorbroker/image.h"
#include "tests/bench/endpoint.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr uint64_t kWarmUpTrips = 500;

// Times trips for `duration`. Each sample includes one reading of the clock.
Samples TimeTrips(const Link& link, absl::Duration duration) {
  const Child echo([&link](const Child::Report&) {
    const std::unique_ptr<Endpoint> endpoint = link(1);
    PinToCore(1);
    endpoint->Echo();
  });
  Samples samples = InChild([&] {
    const std::unique_ptr<Endpoint> endpoint = link(0);
    PinToCore(0);
    const Deadline warm = Deadline::After(duration);
    for (uint64_t i = 1; i <= kWarmUpTrips && !warm.passed(); ++i) endpoint->RoundTrip(i);
    Samples trips(1 << 18);
    size_t count = 0;
    int64_t before = NowNanos();
    for (const int64_t end = before + absl::ToInt64Nanoseconds(duration);
         before < end && count < trips.size(); ++count) {
      endpoint->RoundTrip(kWarmUpTrips + count + 1);
      const int64_t after = NowNanos();
      trips[count] = static_cast<double>(after - std::exchange(before, after));
    }
    endpoint->RoundTrip(0);
    trips.resize(count);
    return trips;
  });
  echo.AwaitHangUp();
  return samples;
}

Side TripSide(const std::string& name, const std::function<Link()>& make_link) {
  return {name, [make_link] { return TimeTrips(make_link(), absl::Milliseconds(80)); }};
}

void MeasureRoundTrips(Run& run) {
  const Daemon daemon;
  const Roudi roudi;
  const auto speed_up = [&](const std::string& key, Waiting waiting) {
    const StreamOptions options = {.layout = Nv12(1920, 1080)};
    auto p50 = run.Compare(
        key, run.quick() ? 5 : 25,
        {TripSide("tensorbroker", [&] { return TensorbrokerLink(daemon.dir(), waiting, options); }),
         TripSide("iceoryx", [&] { return IceoryxLink(waiting); }),
         TripSide("floor", [&] { return FloorLink(waiting); })});
    return p50["iceoryx"] / p50["tensorbroker"];
  };
  const double polling = speed_up("poll_rtt_ns", Waiting::kPoll);
  run.Target("polling round trip at least 4x faster than iceoryx",
             absl::StrFormat("%.2fx", polling), polling >= 4);
  const double sleeping = speed_up("sleep_rtt_ns", Waiting::kSleep);
  run.Target("sleeping round trip no slower than iceoryx's WaitSet",
             absl::StrFormat("%.2fx as fast", sleeping), sleeping >= 1);
}

void MeasureFrameSizes(Run& run) {
  const Daemon daemon;
  const auto side = [&daemon](const std::string& name, int64_t bytes) {
    // Few slots, so that two pools of large frames fit a small board.
    const StreamOptions options = {.layout = LayoutOf({.dtype = DType::kUint8, .shape = {bytes}}),
                                   .depth = 2,
                                   .loans = 1,
                                   .slots = 5};
    return TripSide(name, [&daemon, options] {
      return TensorbrokerLink(daemon.dir(), Waiting::kPoll, options);
    });
  };
  auto p50 =
      run.Compare("size_rtt_ns", run.quick() ? 7 : 31, {side("64B", 64), side("24MB", 24'000'000)});
  const double change = p50["24MB"] / p50["64B"] - 1;
  run.Target("24 MB frames within 10% of 64 B ones", absl::StrFormat("%+.1f%%", change * 100),
             std::abs(change) <= 0.1);
}

const Section kRoundTripSection("round_trip", MeasureRoundTrips);
const Section kFrameSizeSection("frame_size", MeasureFrameSizes);

}  // namespace
}  // namespace tensorbroker::bench
