// The slowest frame of a 4K camera with default options, while its memory follows its use.

#include <algorithm>
#include <ctime>
#include <list>
#include <vector>

#include "shm/os/clock.h"
#include "tests/bench/child.h"
#include "tests/bench/harness.h"
#include "tests/bench/servers.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {
namespace {

constexpr int kFramesPerSecond = 30;
constexpr int kYoungFrames = 2 * kFramesPerSecond;

// Microseconds for each call of `fill`, at a camera's rate, but for those of the first two seconds.
Samples TimeFrames(int frames, const std::function<void()>& fill,
                   const std::function<void()>& send) {
  Samples samples;
  int64_t due = NowNanos();
  for (int frame = 0; frame < kYoungFrames + frames; ++frame) {
    const timespec until = Deadline::At(due += 1'000'000'000 / kFramesPerSecond).as_timespec();
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr);
    const int64_t start = NowNanos();
    fill();
    if (frame >= kYoungFrames) samples.push_back(static_cast<double>(NowNanos() - start) / 1000);
    send();
  }
  return samples;
}

Samples TimeCamera(const Daemon& daemon, int frames) {
  std::list<Child> readers;
  while (readers.size() < 3) {
    readers.emplace_back([&](const Child::Report&) {
      Subscriber subscriber = Must(daemon.Connect().Subscribe("camera"));
      while (true) {
        const absl::StatusOr<Frame> frame = subscriber.Receive(absl::InfiniteDuration());
        if (frame.ok()) ReadFrame(Must(frame->bytes()).data(), k4kFrameBytes);
      }
    });
  }
  return InChild([&] {
    Publisher publisher = Must(daemon.Connect().CreateStream(
        "camera", {.layout = LayoutOf({.dtype = DType::kUint8, .shape = {k4kFrameBytes}})}));
    Must(publisher.WaitForSubscribers(3, absl::Seconds(30)));
    std::optional<Loan> loan;
    const auto fill = [&] {
      loan = Must(publisher.Acquire());
      WriteFrame(Must(loan->bytes()).data(), k4kFrameBytes, 1);
    };
    return TimeFrames(frames, fill, [&] { Must(publisher.Publish(*std::move(loan))); });
  });
}

// The machine's own unsteadiness: the same writes, to two private buffers in turn.
Samples TimeFloor(int frames) {
  return InChild([frames] {
    std::vector<std::byte> front(k4kFrameBytes), back(k4kFrameBytes);
    return TimeFrames(
        frames, [&] { WriteFrame(back.data(), k4kFrameBytes, 1); }, [&] { front.swap(back); });
  });
}

void MeasureSteadiness(Run& run) {
  const Daemon daemon;
  const int frames = (run.quick() ? 1 : 10) * kFramesPerSecond;
  Samples ours = TimeCamera(daemon, frames);
  Samples floor = TimeFloor(frames);
  run.Record("fill_4k_us", {{"slowest", std::ranges::max(ours)},
                            {"median", Percentile(ours, 50)},
                            {"floor_slowest", std::ranges::max(floor)},
                            {"floor_median", Percentile(floor, 50)}});
  run.AtMost("fill_4k_us", "slowest", "median", 2);
}

const Section kSteadinessSection("steadiness", MeasureSteadiness);

}  // namespace
}  // namespace tensorbroker::bench
