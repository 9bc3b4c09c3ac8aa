#include "tests/bench/roles.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <utility>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tests/bench/child.h"
#include "tests/bench/tensorbroker_service.h"

namespace tensorbroker::bench {
namespace {

constexpr int64_t kWarmUpNanos = 200'000;
constexpr int64_t kTurnNanos = 1'000'000;
constexpr size_t kMostTrips = 1 << 14;
constexpr size_t kSamplesInRound = 100;
constexpr int kTurnsOfATeam = 40;
constexpr int kFramesBetweenClocks = 64;
constexpr int kWarmUpFrames = 6;
constexpr int kFramesInTurn = 6;

template <typename AnyEnds>
void Ping(AnyEnds ends, const Child::Report& report) {
  Samples trips(kMostTrips);
  TakeTurns(report, [&] {
    uint64_t value = 1;
    ends.RoundTrip(value);
    for (const int64_t warm = NowNanos() + kWarmUpNanos; NowNanos() < warm;)
      ends.RoundTrip(++value);
    size_t count = 0;
    int64_t before = NowNanos();
    for (const int64_t end = before + kTurnNanos; before < end && count < kMostTrips; ++count) {
      ends.RoundTrip(++value);
      const int64_t after = NowNanos();
      trips[count] = static_cast<double>(after - std::exchange(before, after));
    }
    ends.RoundTrip(0);
    return Samples(trips.begin(), trips.begin() + static_cast<ptrdiff_t>(count));
  });
}

template <typename AnyEnds>
void Echo(AnyEnds ends, const Child::Report& report) {
  TakeTurns(report, [&] {
    ends.Echo();
    return Samples();
  });
}

// Each frame is written once all the results of the last have come.
void FeedReaders(const Topic& frames, const std::vector<Topic>& results,
                 const Child::Report& report) {
  const std::unique_ptr<Sender> sender = frames.publish();
  std::vector<std::unique_ptr<Receiver>> receivers;
  receivers.reserve(results.size());
  for (const Topic& topic : results) receivers.push_back(topic.subscribe());
  sender->AwaitSubscribers();
  const auto feed = [&](uint64_t value) {
    sender->Send(value);
    for (const auto& receiver : receivers) {
      if (receiver->Receive() != value) throw std::runtime_error("the wrong result came back");
    }
  };
  TakeTurns(report, [&] {
    for (int frame = 1; frame <= kWarmUpFrames; ++frame) feed(frame);
    const int64_t start = NowNanos();
    for (int frame = kFramesInTurn; frame-- > 0;) feed(frame);
    return Samples{kFramesInTurn * 1e9 / static_cast<double>(NowNanos() - start)};
  });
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

#ifdef TENSORBROKER_ICEORYX2
// A body for each of `roles`, on a new topic.
std::vector<Child::Body> Iceoryx2Bodies(const std::vector<std::string>& roles, const Setup& setup,
                                        absl::Duration duration = {}) {
  static int topics = 0;
  const std::string topic = absl::StrFormat("bench%d/%d", getpid(), ++topics);
  std::vector<Child::Body> bodies;
  bodies.reserve(roles.size());
  for (const std::string& role : roles)
    bodies.push_back(Iceoryx2Body(role, topic, setup, duration));
  return bodies;
}

Cast Iceoryx2Cast(const char* lead, const char* other, const Setup& setup,
                  absl::Duration duration = {}) {
  const std::vector<Child::Body> bodies = Iceoryx2Bodies({lead, other}, setup, duration);
  return {bodies[0], bodies[1]};
}

std::vector<Child::Body> Iceoryx2Readers(const Setup& setup) {
  std::vector<std::string> roles = {"feed"};
  while (roles.size() <= setup.subscribers)
    roles.push_back(absl::StrFormat("read%d", roles.size() - 1));
  return Iceoryx2Bodies(roles, setup);
}
#endif

}  // namespace

#ifdef TENSORBROKER_ICEORYX2
Child::Body Iceoryx2Body(const std::string& role, const std::string& topic, const Setup& setup,
                         absl::Duration duration) {
  constexpr std::array kWaitings = {"poll", "yield", "sleep"};
  return Executing(absl::StrFormat(
      "'%s' %s %s %s %d %d %d %s %d", TENSORBROKER_ICEORYX2, role, topic,
      kWaitings[static_cast<size_t>(setup.waiting)], setup.bytes, setup.depth, setup.subscribers,
      setup.lossless ? "true" : "false", absl::ToInt64Milliseconds(duration)));
}
#endif

Peer PeerOver(std::string name, const std::function<Topic(const Setup&)>& make_topic) {
  using Report = const Child::Report&;
  const auto round_trip = [make_topic](const Setup& setup) {
    const Topic there = make_topic(setup);
    const Topic back = make_topic(setup);
    return Cast{[=](Report report) { Ping(Ends(there, back), report); },
                [=](Report report) { Echo(Ends(back, there), report); }};
  };
  const auto fan_out = [make_topic](const Setup& setup, absl::Duration duration) {
    const Topic topic = make_topic(setup);
    const auto missing = SharedWithChildren<std::atomic<uint32_t>>();
    *missing = setup.subscribers;
    return Cast{[=](Report report) { report(Flood(*topic.publish(), *missing, duration)); },
                [=](Report report) { report(CountFrames(*topic.subscribe(), *missing)); }};
  };
  const auto readers = [make_topic](const Setup& setup) {
    const Topic frames = make_topic(setup);
    Setup small = setup;
    small.bytes = sizeof(Line);
    small.subscribers = 1;
    std::vector<Topic> results;
    std::vector<Child::Body> bodies(1);
    while (results.size() < setup.subscribers) {
      bodies.emplace_back([frames, own = results.emplace_back(make_topic(small))](Report report) {
        Echo(Ends(own, frames), report);
      });
    }
    bodies[0] = std::bind_front(FeedReaders, frames, results);
    return bodies;
  };
  return {std::move(name), round_trip, fan_out, readers};
}

Peer Tensorbroker(const std::string& runtime_dir) {
  return PeerOver("tensorbroker", std::bind_front(TensorbrokerTopic, runtime_dir));
}

std::vector<Peer> Rivals() {
  std::vector<Peer> rivals = {PeerOver("iceoryx", IceoryxTopic)};
#ifdef TENSORBROKER_ICEORYX2
  rivals.push_back({"iceoryx2",
                    [](const Setup& setup) { return Iceoryx2Cast("ping", "echo", setup); },
                    [](const Setup& setup, absl::Duration duration) {
                      return Iceoryx2Cast("flood", "count", setup, duration);
                    },
                    Iceoryx2Readers});
#endif
  return rivals;
}

std::vector<Peer> Services(const std::string& runtime_dir) {
  const auto ours = [runtime_dir](const Setup& setup) {
    static int services = 0;
    const std::string name = absl::StrFormat("service%d", ++services);
    return Cast{
        [=](const Child::Report& report) { Ping(ServiceCaller(runtime_dir, name, setup), report); },
        [=](const Child::Report& report) {
          Echo(ServiceWorker(runtime_dir, name, setup), report);
        }};
  };
  std::vector<Peer> peers = {{"tensorbroker", ours}};
#ifdef TENSORBROKER_ICEORYX2
  peers.push_back(
      {"iceoryx2", [](const Setup& setup) { return Iceoryx2Cast("call", "serve", setup); }});
#endif
  return peers;
}

Side TripSide(std::string name, const Peer& peer, const Setup& setup) {
  const auto team = [peer, setup] {
    const Cast cast = peer.round_trip(setup);
    return std::vector{Pinned(0, cast.lead), Pinned(1, cast.other)};
  };
  Side side = SideInTurns(std::move(name), team, kTurnsOfATeam);
  side.round = [turn = side.round] {
    const Samples all = turn();
    // Or the rounds that were fast would outvote the others, and by more for some sides.
    Samples kept(kSamplesInRound);
    for (size_t i = 0; i < kept.size(); ++i) kept[i] = all.at(i * all.size() / kept.size());
    return kept;
  };
  return side;
}

double CountDeliveries(const Peer& peer, const Setup& setup, absl::Duration duration) {
  const Cast cast = peer.fan_out(setup, duration);
  std::list<Child> children;
  for (uint32_t index = 0; index <= setup.subscribers; ++index)
    children.emplace_back(Pinned(index, index == 0 ? cast.lead : cast.other));
  std::vector<Samples> results;
  for (const Child& child : children) results.push_back(child.Next());
  for (const Child& child : children) child.AwaitHangUp();
  double frames = 0, ended = 0;
  for (size_t index = 1; index < results.size(); ++index) {
    frames += results[index].at(0);
    ended = std::max(ended, results[index].at(1));
  }
  return frames / (ended - results.front().at(0));
}

}  // namespace tensorbroker::bench
