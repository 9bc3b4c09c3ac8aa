#include "tests/bench/roles.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <utility>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tests/bench/process.h"
#include "tests/bench/tensorbroker_service.h"

namespace tensorbroker::bench {
namespace {

constexpr uint64_t kWarmUpTrips = 500;
constexpr size_t kMostSamples = 1 << 19;
constexpr size_t kSamplesInRound = 4000;
constexpr int kFramesBetweenClocks = 64;

template <typename AnyEnds>
Samples Ping(AnyEnds ends, absl::Duration duration) {
  const Deadline warm = Deadline::After(duration);
  for (uint64_t i = 1; i <= kWarmUpTrips && !warm.passed(); ++i) ends.RoundTrip(i);
  Samples trips(kMostSamples);
  size_t count = 0;
  int64_t before = NowNanos();
  for (const int64_t end = before + absl::ToInt64Nanoseconds(duration);
       before < end && count < trips.size(); ++count) {
    ends.RoundTrip(kWarmUpTrips + count + 1);
    const int64_t after = NowNanos();
    trips[count] = static_cast<double>(after - std::exchange(before, after));
  }
  ends.RoundTrip(0);
  trips.resize(count);
  return trips;
}

// Rust's standard library has no other clock that processes can compare.
double WallSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Gives the time at which it began.
Samples Flood(Sender& sender, const std::atomic<uint32_t>& missing, absl::Duration duration) {
  while (missing != 0) usleep(1000);
  sender.AwaitSubscribers();
  const double began = WallSeconds();
  for (const Deadline end = Deadline::After(duration); !end.passed();) {
    for (int frame = 0; frame < kFramesBetweenClocks; ++frame) sender.Send(1);
  }
  sender.Send(0);
  return {began};
}

// Gives how many frames came, and the time of the last.
Samples CountFrames(Receiver& receiver, std::atomic<uint32_t>& missing) {
  for (--missing; missing != 0;)
    usleep(100);  // Polling would hold up those that are still joining.
  uint64_t frames = 0;
  while (receiver.Receive() != 0) ++frames;
  return {static_cast<double>(frames), WallSeconds()};
}

// The lead has the first core, and the others share the rest. Gives what each gave, the lead first.
std::vector<Samples> Play(const Cast& cast, uint32_t others) {
  std::list<Child> children;
  for (uint32_t index = 0; index <= others; ++index) {
    children.emplace_back([&](const Child::Report& report) {
      PinToCore(index);
      report(index == 0 ? cast.lead() : cast.other());
    });
  }
  std::vector<Samples> results;
  for (const Child& child : children) results.push_back(child.Next());
  for (const Child& child : children) child.AwaitHangUp();
  return results;
}

#ifdef TENSORBROKER_ICEORYX2
Cast Iceoryx2Cast(const char* lead, const char* other, const Setup& setup,
                  absl::Duration duration) {
  static int topics = 0;
  constexpr std::array kWaitings = {"poll", "yield", "sleep"};
  const std::string arguments =
      absl::StrFormat("bench%d/%d %s %d %d %s %d", getpid(), ++topics,
                      kWaitings[static_cast<size_t>(setup.waiting)], setup.depth, setup.subscribers,
                      setup.lossless ? "true" : "false", absl::ToInt64Milliseconds(duration));
  const auto as = [&arguments](const char* role) {
    return std::bind_front(NumbersPrintedBy,
                           absl::StrFormat("exec setpriv --pdeathsig KILL '%s' %s %s",
                                           TENSORBROKER_ICEORYX2, role, arguments));
  };
  return {as(lead), as(other)};
}
#endif

}  // namespace

Peer PeerOver(std::string name, const std::function<Topic(const Setup&)>& make_topic) {
  const auto round_trip = [make_topic](const Setup& setup, absl::Duration duration) {
    const Topic there = make_topic(setup);
    const Topic back = make_topic(setup);
    return Cast{[=] { return Ping(Ends(there, back), duration); },
                [=] {
                  Ends(back, there).Echo();
                  return Samples();
                }};
  };
  const auto fan_out = [make_topic](const Setup& setup, absl::Duration duration) {
    const Topic topic = make_topic(setup);
    const auto missing = SharedWithChildren<std::atomic<uint32_t>>();
    *missing = setup.subscribers;
    return Cast{[=] { return Flood(*topic.publish(), *missing, duration); },
                [=] { return CountFrames(*topic.subscribe(), *missing); }};
  };
  return {std::move(name), round_trip, fan_out};
}

Peer Tensorbroker(const std::string& runtime_dir) {
  return PeerOver("tensorbroker", std::bind_front(TensorbrokerTopic, runtime_dir));
}

std::vector<Peer> Rivals() {
  std::vector<Peer> rivals = {PeerOver("iceoryx", IceoryxTopic)};
#ifdef TENSORBROKER_ICEORYX2
  rivals.push_back({"iceoryx2", std::bind_front(Iceoryx2Cast, "ping", "echo"),
                    std::bind_front(Iceoryx2Cast, "flood", "count")});
#endif
  return rivals;
}

std::vector<Peer> Services(const std::string& runtime_dir) {
  const auto ours = [runtime_dir](const Setup& setup, absl::Duration duration) {
    static int services = 0;
    const std::string name = absl::StrFormat("service%d", ++services);
    return Cast{[=] { return Ping(ServiceCaller(runtime_dir, name, setup), duration); },
                [=] {
                  EchoRequests(runtime_dir, name, setup);
                  return Samples();
                }};
  };
  std::vector<Peer> peers = {{"tensorbroker", ours}};
#ifdef TENSORBROKER_ICEORYX2
  peers.push_back({"iceoryx2", std::bind_front(Iceoryx2Cast, "call", "serve")});
#endif
  return peers;
}

Samples TimeTrips(const Peer& peer, const Setup& setup) {
  const Samples all = Play(peer.round_trip(setup, absl::Milliseconds(80)), 1).front();
  // Or the rounds that were fast would outvote the others, and by more for some sides.
  Samples kept(kSamplesInRound);
  for (size_t i = 0; i < kept.size(); ++i) kept[i] = all.at(i * all.size() / kept.size());
  return kept;
}

double CountDeliveries(const Peer& peer, const Setup& setup, absl::Duration duration) {
  const std::vector<Samples> results = Play(peer.fan_out(setup, duration), setup.subscribers);
  double frames = 0, ended = 0;
  for (size_t index = 1; index < results.size(); ++index) {
    frames += results[index].at(0);
    ended = std::max(ended, results[index].at(1));
  }
  return frames / (ended - results.front().at(0));
}

}  // namespace tensorbroker::bench
