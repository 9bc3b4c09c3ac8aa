// A service with many workers and callers, and one whose requests take very different times.

#include <fcntl.h>
#include <pthread.h>

#include <array>
#include <list>
#include <mutex>
#include <random>
#include <thread>

#include "shm/os/clock.h"
#include "tests/bench/servers.h"
#include "tests/bench/team.h"
#include "tests/bench/tensorbroker_service.h"

namespace tensorbroker::bench {
namespace {

constexpr Setup kSmallCalls = {.waiting = Waiting::kSleep, .bytes = sizeof(Line)};

// The workers of a service, on every core but the first.
template <typename Work = std::identity>
std::list<Child> StartWorkers(const Daemon& daemon, const std::string& name, uint32_t count,
                              Work work = {}) {
  std::list<Child> workers;
  for (uint32_t index = 1; index <= count; ++index) {
    workers.emplace_back(Pinned(index, [&](const Child::Report& report) {
      ServiceWorker worker(daemon.dir(), name, kSmallCalls);
      report({});
      worker.Echo(work);
    }));
  }
  for (const Child& worker : workers) worker.Next();
  return workers;
}

// Callers on the first core, which make `calls` each in a turn, all at once. A round gives the
// turn's nanoseconds over the number of its calls.
Side CallersSide(std::string side, const Daemon& daemon, const std::string& name, uint32_t count,
                 int calls) {
  const auto gate = SharedWithChildren<pthread_barrier_t>();
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(gate.get(), &shared, count);
  const Child::Body body = Pinned(0, [=, &daemon](const Child::Report& report) {
    ServiceCaller caller(daemon.dir(), name, kSmallCalls);
    TakeTurns(report, [&] {
      caller.RoundTrip(1);
      const int64_t start = NowNanos();
      pthread_barrier_wait(gate.get());
      for (int call = 1; call <= calls; ++call) caller.RoundTrip(call);
      pthread_barrier_wait(gate.get());
      return Samples{static_cast<double>(NowNanos() - start) / (count * calls)};
    });
  });
  const auto team = std::make_shared<Team>(std::vector(count, body));
  return {std::move(side), [team] { return team->Turn(); }};
}

void MeasureCrowd(Run& run) {
  UseAllDescriptors();
  const Daemon daemon;
  const std::list<Child> one = StartWorkers(daemon, "pair", 1);
  const std::list<Child> many = StartWorkers(daemon, "crowd", run.quick() ? 4 : 64);
  const std::vector<Side> sides = {
      CallersSide("pair", daemon, "pair", 1, 2000),
      CallersSide("one_calls", daemon, "crowd", 1, 2000),
      CallersSide("all_call", daemon, "crowd", run.quick() ? 16 : 256, 200)};
  // A worker maps a caller's memory when it first needs that.
  for (int round = 0; round < (run.quick() ? 1 : 5); ++round) {
    for (const Side& side : sides) side.round();
  }
  run.Compare("crowd_call_ns", run.quick() ? 3 : 21, sides);
  run.AtMost("crowd_call_ns", "one_calls", "pair", 2);
  run.AtMost("crowd_call_ns", "all_call", "pair", 2);
}

// These keep the workers about four fifths busy. They wait, as for an accelerator.
constexpr uint32_t kUnevenWorkers = 4;
constexpr uint32_t kUnevenCallers = 12;
constexpr double kMeanPauseMicros = 6500;

uint64_t SomeWorkMicros(std::mt19937& random) { return random() % 10 == 0 ? 20'000 : 1000; }

uint64_t WorkFor(uint64_t micros) {
  usleep(micros);
  return micros;
}

// Gives each call's microseconds. `connect` gives a thread its way to call, by its number.
template <typename Connect>
Samples CallUnevenly(int calls, uint32_t seed, const Connect& connect) {
  Samples samples;
  std::mutex mutex;
  std::vector<std::jthread> threads;
  threads.reserve(kUnevenCallers);
  for (uint32_t number = 0; number < kUnevenCallers; ++number) {
    threads.emplace_back([&, number] {
      auto call = connect(number);
      for (uint32_t warm = 0; warm < 4 * kUnevenWorkers; ++warm) call(1);
      std::mt19937 random(seed * kUnevenCallers + number);
      std::exponential_distribution pause(1 / kMeanPauseMicros);
      for (int made = 0; made < calls; ++made) {
        usleep(static_cast<useconds_t>(pause(random)));
        const int64_t start = NowNanos();
        call(SomeWorkMicros(random));
        const double micros = static_cast<double>(NowNanos() - start) / 1e3;
        const std::lock_guard lock(mutex);
        samples.push_back(micros);
      }
    });
  }
  threads.clear();
  return samples;
}

// It carries two numbers at a time, whole, to whichever reader has waited longest.
class Pipe {
 public:
  using Message = std::array<uint64_t, 2>;

  Pipe() {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) Must(SystemError("pipe"));
    reading_ = UniqueFd(ends[0]);
    writing_ = UniqueFd(ends[1]);
  }

  void Write(Message message) const {
    if (write(writing_.get(), &message, sizeof message) < 0) Must(SystemError("write"));
  }
  Message Read() const {
    Message message = {};
    if (read(reading_.get(), &message, sizeof message) < 0) Must(SystemError("read"));
    return message;
  }

 private:
  UniqueFd reading_;
  UniqueFd writing_;
};

void MeasureUnevenWork(Run& run) {
  const Daemon daemon;
  const int calls = run.quick() ? 10 : 100;
  const std::list<Child> workers = StartWorkers(daemon, "uneven", kUnevenWorkers, WorkFor);
  const auto ours = [&daemon](uint32_t) {
    return [caller = ServiceCaller(daemon.dir(), "uneven", kSmallCalls)](uint64_t micros) mutable {
      caller.RoundTrip(micros);
    };
  };

  const Pipe queue;
  const std::array<Pipe, kUnevenCallers> replies;
  std::list<Child> queue_workers;
  for (uint32_t index = 1; index <= kUnevenWorkers; ++index) {
    queue_workers.emplace_back(Pinned(index, [&](const Child::Report&) {
      while (true) {
        const auto [caller, micros] = queue.Read();
        replies.at(caller).Write({caller, WorkFor(micros)});
      }
    }));
  }
  const auto queued = [&](uint32_t caller) {
    return [&, caller](uint64_t micros) {
      queue.Write({caller, micros});
      replies.at(caller).Read();
    };
  };

  const auto side = [calls](const char* name, auto connect) {
    return Side{name, [=, seed = 0U]() mutable {
                  ++seed;
                  return InChild([&] { return CallUnevenly(calls, seed, connect); });
                }};
  };
  run.Compare("uneven_call_us", run.quick() ? 1 : 9, {side(kOurs, ours), side("queue", queued)});
  run.AtMost("uneven_call_us_p99", kOurs, "queue", 1.2);
}

const Section kServiceCrowdSection("service_crowd", MeasureCrowd);
const Section kUnevenWorkSection("uneven_work", MeasureUnevenWork);

}  // namespace
}  // namespace tensorbroker::bench
