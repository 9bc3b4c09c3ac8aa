// What one call to the daemon costs, beside the bare gRPC call and kernel work that it needs.

#include <cstring>

#include "shm/os/clock.h"
#include "shm/os/region.h"
#include "tensorbroker/client.h"
#include "tests/bench/bare_server.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr int kCallsInRound = 100;
constexpr int kAllocationsInRound = 40;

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

// The kernel zeroes and maps a page only when it is first used, so there is a row with that too.
void MeasureAllocating(Run& run) {
  const Daemon daemon;
  for (const bool written : {false, true}) {
    // All are kept to the end. The daemon would free one while the next is being timed.
    const auto time_allocations = [written](auto allocate) {
      std::vector<decltype(allocate())> kept;
      return TimeEach(kAllocationsInRound, [&] {
        std::byte* const bytes = kept.emplace_back(allocate()).data();
        return written ? std::memset(bytes, 1, kNv12FrameBytes) : bytes;
      });
    };
    const auto ours = [&] {
      const Client client = daemon.Connect();
      return time_allocations([&] { return Must(CreateFrameSized(client).Map(MapMode::kWrite)); });
    };
    const auto floor = [&] {
      return time_allocations([] {
        const UniqueFd memory = CommittedMemfd(kNv12FrameBytes);
        return Must(Region::Map(memory.get(), kNv12FrameBytes, {.writable = true}));
      });
    };
    const std::string key = written ? "allocate_write_us" : "allocate_us";
    run.Compare(key, run.quick() ? 2 : 21, {ChildSide(kOurs, ours), ChildSide("floor", floor)});
    run.AtMost(key, kOurs, "floor", 1.25);
  }
}

void MeasureGrpcCopy(Run& run) {
  const Daemon daemon;
  const BareServer server(daemon.dir(), 1);
  const auto ours = [&daemon] {
    Samples trips = TimeTrips(Tensorbroker(daemon.dir()), {.waiting = Waiting::kSleep});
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
const Section kAllocateSection("allocate", MeasureAllocating);
const Section kGrpcCopySection("grpc_copy", MeasureGrpcCopy);

}  // namespace
}  // namespace tensorbroker::bench
