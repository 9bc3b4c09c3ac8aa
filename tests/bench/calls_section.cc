// What one call to the daemon costs, beside the bare gRPC call and kernel work that it needs.

#include "shm/os/clock.h"
#include "shm/os/region.h"
#include "tensorbroker/client.h"
#include "tests/bench/bare_server.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr int kCallsInRound = 100;

// Microseconds for each `call`. Making its argument and dropping its result are not timed.
template <typename Prepare, typename Call>
Samples TimeEach(int calls, Prepare prepare, Call call) {
  Samples samples;
  for (int count = 0; count < calls; ++count) {
    const auto argument = prepare();
    const int64_t start = NowNanos();
    [[maybe_unused]] const auto result = call(argument);
    samples.push_back(static_cast<double>(NowNanos() - start) / 1e3);
  }
  return samples;
}

template <typename Call>
Samples TimeEach(int calls, Call call) {
  return TimeEach(calls, [] { return 0; }, [&call](int) { return call(); });
}

Side ChildSide(const std::string& name, const std::function<Samples()>& body) {
  return {name, std::bind_front(InChild, body)};
}

Tensor CreateFrameSized(const Client& client) {
  return Must(client.CreateTensor({.dtype = DType::kUint8, .shape = {kNv12FrameBytes}}));
}

void MeasureOpening(Run& run) {
  const Daemon daemon;
  const BareServer server(daemon.dir(), kNv12FrameBytes);
  const auto open = [&daemon] {
    const Client client = daemon.Connect();
    Must(CreateFrameSized(client).Bind("frame"));
    return TimeEach(kCallsInRound,
                    [&] { return Must(Must(client.Open("frame")).Map(MapMode::kRead)); });
  };
  const auto redeem = [&daemon] {
    const Client client = daemon.Connect();
    const Tensor shared = CreateFrameSized(daemon.Connect());
    return TimeEach(
        kCallsInRound, [&] { return Must(shared.Share(Access::kRead)); },
        [&](const std::string& ticket) {
          return Must(Must(client.Redeem(ticket)).Map(MapMode::kRead));
        });
  };
  const auto floor = [&daemon] {
    BareClient client(daemon.dir());
    return TimeEach(kCallsInRound, [&client] {
      client.Call();
      return Must(Region::Map(client.FetchFd().get(), kNv12FrameBytes, {}));
    });
  };
  run.Compare("open_map_us", run.quick() ? 3 : 31,
              {ChildSide("open", open), ChildSide("redeem", redeem), ChildSide("floor", floor)});
  run.AtMost("open_map_us", "open", "floor", 1.1);
  run.AtMost("open_map_us", "redeem", "floor", 1.1);
}

void MeasureGrpcCopy(Run& run) {
  const Daemon daemon;
  const BareServer server(daemon.dir(), 1);
  const auto ours =
      [side = TripSide(kOurs, Tensorbroker(daemon.dir()), {.waiting = Waiting::kSleep})] {
        Samples trips = side.round();
        for (double& trip : trips) trip /= 1e3;
        return trips;
      };
  const auto copied = [&daemon] {
    BareClient client(daemon.dir());
    const std::string frame(kNv12FrameBytes, 1);
    return TimeEach(kCallsInRound, [&] {
      client.Call(frame);
      return 0;
    });
  };
  run.Compare("frame_answered_us", run.quick() ? 1 : 7, {{kOurs, ours}, ChildSide("grpc", copied)});
}

const Section kOpenSection("open", MeasureOpening);
const Section kGrpcCopySection("grpc_copy", MeasureGrpcCopy);

}  // namespace
}  // namespace tensorbroker::bench
