// What many streams cost one subscriber, and what subscribers that come and go cost a publisher.

#include <unistd.h>

#include <ctime>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shm/os/clock.h"
#include "tests/bench/child.h"
#include "tests/bench/harness.h"
#include "tests/bench/servers.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {

namespace {

constexpr int kBusyStreams = 64;
constexpr uint32_t kBacklog = 8;

Publisher CreateLineStream(const Client& client, const std::string& name, uint32_t depth) {
  return Must(client.CreateStream(
      name,
      {.layout = LayoutOf({.dtype = DType::kUint8, .shape = {sizeof(Line)}}), .depth = depth}));
}

Loan LineOnLoan(Publisher& publisher) {
  Loan loan = Must(publisher.Acquire());
  WriteLine(Must(loan.Map(MapMode::kWrite)).data(), 1);
  return loan;
}

// Nanoseconds to receive and read one frame, while the same number are waiting in `streams`
// streams.
template <typename Subscribe>
Samples TimeReceiving(const Daemon& daemon, int streams, Subscribe subscribe) {
  constexpr uint32_t kFrames = kBusyStreams * kBacklog;
  UseAllDescriptors();
  const std::string prefix = absl::StrCat("busy", getpid(), "/");
  const Client client = daemon.Connect();
  std::vector<Publisher> publishers;
  while (std::ssize(publishers) < streams) {
    publishers.push_back(
        CreateLineStream(client, absl::StrCat(prefix, publishers.size()), kFrames / streams));
  }
  auto subscriber = Must(subscribe(client, prefix));
  usleep(100'000);  // Lets the other threads finish setting up.
  PinToCore(0);
  Samples samples(200);
  for (double& sample : samples) {
    for (uint32_t frame = 0; frame < kFrames; ++frame) {
      Publisher& publisher = publishers[frame % streams];
      Must(publisher.Publish(LineOnLoan(publisher)));
    }
    const int64_t start = NowNanos();
    for (uint32_t count = 0; count < kFrames; ++count) {
      const absl::StatusOr<Frame> frame = subscriber.Receive(absl::ZeroDuration());
      ReadLine(frame.value().Map(MapMode::kRead).value().data());
    }
    sample = static_cast<double>(NowNanos() - start) / kFrames;
  }
  return samples;
}

void MeasureSubscribeAll(Run& run) {
  const Daemon daemon;
  const auto all = [](const Client& client, const std::string& prefix) {
    return client.SubscribeAll(prefix);
  };
  const auto one = [](const Client& client, const std::string& prefix) {
    return client.Subscribe(prefix + "0");
  };
  run.Compare("receive_ns", run.quick() ? 1 : 7,
              {{"all_64",
                [&] { return InChild([&] { return TimeReceiving(daemon, kBusyStreams, all); }); }},
               {"plain", [&] { return InChild([&] { return TimeReceiving(daemon, 1, one); }); }}});
  run.AtMost("receive_ns", "all_64", "plain", 1.5);
}

// Nanoseconds to publish one frame and receive it, in one of `streams` streams after another.
Samples TimeOneOfMany(const Daemon& daemon, int streams, int busy) {
  UseAllDescriptors();
  const std::string prefix = absl::StrCat("many", getpid(), "/");
  const Client client = daemon.Connect();
  std::vector<Publisher> publishers;
  while (std::ssize(publishers) < streams)
    publishers.push_back(CreateLineStream(client, absl::StrCat(prefix, publishers.size()), 0));
  PrefixSubscriber all = Must(client.SubscribeAll(prefix));
  for (Publisher& publisher : publishers) Must(publisher.WaitForSubscribers(1, absl::Seconds(30)));
  PinToCore(0);
  constexpr int kFrames = 2048;
  Samples samples(20);
  for (double& sample : samples) {
    const int64_t start = NowNanos();
    for (int frame = 0; frame < kFrames; ++frame) {
      Publisher& publisher = publishers[frame % busy];
      Must(publisher.Publish(LineOnLoan(publisher)));
      ReadLine(Must(Must(all.Receive(absl::Seconds(30))).bytes()).data());
    }
    sample = static_cast<double>(NowNanos() - start) / kFrames;
  }
  return samples;
}

void MeasureThousandStreams(Run& run) {
  const Daemon daemon;
  const auto side = [&daemon](std::string name, int streams, int busy) {
    return Side{std::move(name), [=, &daemon] {
                  return InChild([&] { return TimeOneOfMany(daemon, streams, busy); });
                }};
  };
  run.Compare(
      "one_of_many_ns", run.quick() ? 1 : 3,
      {side("ten_of_1024", 1024, 10), side("all_of_1024", 1024, 1024), side("all_of_10", 10, 10)});
  run.AtMost("one_of_many_ns", "ten_of_1024", "all_of_10", 2);
  run.AtMost("one_of_many_ns", "all_of_1024", "all_of_10", 2);
}

// Nanoseconds for each Publish at 1 kHz, to one subscriber that sleeps.
Samples TimePublishing(const Daemon& daemon, bool churn, int frames) {
  static int streams = 0;
  const std::string name = absl::StrCat("steady", ++streams);
  const Child steady([&](const Child::Report&) {
    PinToCore(1);
    Subscriber subscriber = Must(daemon.Connect().Subscribe(name));
    while (true) subscriber.Receive(absl::Seconds(1)).IgnoreError();
  });
  const Child restless([&](const Child::Report&) {
    if (!churn) return;
    PinToCore(1);
    for (const Client client = daemon.Connect();; usleep(10'000)) {
      const absl::StatusOr<Subscriber> subscriber = client.Subscribe(name);
      usleep(10'000);
    }
  });
  return InChild([&] {
    PinToCore(0);
    Publisher publisher = CreateLineStream(daemon.Connect(), name, 0);
    Must(publisher.WaitForSubscribers(1, absl::Seconds(30)));
    Samples samples(frames);
    int64_t due = NowNanos();
    for (double& sample : samples) {
      const timespec until = Deadline::At(due += 1'000'000).as_timespec();
      clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr);
      Loan loan = LineOnLoan(publisher);
      const int64_t start = NowNanos();
      Must(publisher.Publish(std::move(loan)));
      sample = static_cast<double>(NowNanos() - start);
    }
    return samples;
  });
}

void MeasureJoinChurn(Run& run) {
  const Daemon daemon;
  const int frames = run.quick() ? 200 : 1000;
  run.Compare("publish_1khz_ns", run.quick() ? 1 : 8,
              {{"churn", [&] { return TimePublishing(daemon, true, frames); }},
               {"steady", [&] { return TimePublishing(daemon, false, frames); }}});
  run.AtMost("publish_1khz_ns_p99", "churn", "steady", 2);
}

const Section kSubscribeAllSection("subscribe_all", MeasureSubscribeAll);
const Section kThousandStreamsSection("thousand_streams", MeasureThousandStreams);
const Section kJoinChurnSection("join_churn", MeasureJoinChurn);

}  // namespace

}  // namespace tensorbroker::bench
