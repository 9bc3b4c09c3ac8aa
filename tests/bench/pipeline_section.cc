// A camera and four stages, each a process, at 50 frames a second. python_pipeline.py and
// iceoryx2/src/pipeline.rs play the same parts.
//
// The camera fills a frame with its number, and then puts the time in its first bytes. Each stage
// checks the number, and all but the last pass the frame on. The last reads the clock, and then
// checks every byte.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/bench/footprint.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

constexpr int kLastStage = 4;  // The camera's place is 0.
constexpr int kFramesInPipelineTurn = 10;
constexpr std::chrono::milliseconds kCameraPeriod(20);
// So that no frame queues behind the page faults of the first, which would cost more buffers.
constexpr std::chrono::milliseconds kFirstCameraPeriod(500);
constexpr absl::Duration kStageTimeout = absl::Seconds(30);

struct Load {
  size_t bytes = 0;
  // Private memory that the camera fills before each frame, and the last stage after it. That
  // leaves the caches as a frame of that size would.
  size_t ballast = 0;
};

// What one process is to do.
struct Part {
  std::string topic = {};
  int place = 0;
  Load load = {};

  std::string input() const { return absl::StrCat(topic, "/", place - 1); }
  std::string output() const { return absl::StrCat(topic, "/", place); }
};

using Player = std::function<Child::Body(const Daemon&, const Part&)>;

// Rust's standard library has no other clock that processes can compare.
int64_t WallNanos() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

void ForEachFrame(const Child::Report& report,
                  const std::function<std::optional<double>(uint8_t number)>& step) {
  uint8_t number = 0;
  TakeTurns(report, [&] {
    Samples samples;
    for (int frame = 0; frame < kFramesInPipelineTurn; ++frame) {
      if (const std::optional<double> sample = step(++number)) samples.push_back(*sample);
    }
    return samples;
  });
}

Publisher OpenOutput(const Client& client, const Part& part, const StreamOptions& options = {}) {
  Publisher output = Must(client.CreateStream(part.output(), options));
  Must(output.WaitForSubscribers(1, kStageTimeout));
  return output;
}

Mapping MapNumbered(const Frame& frame, uint8_t number) {
  Mapping bytes = Must(frame.Map(MapMode::kRead));
  if (bytes.data()[bytes.size() - 1] != std::byte{number}) {
    throw std::runtime_error("the wrong frame arrived");
  }
  return bytes;
}

void WriteNumbered(const Mapping& bytes, uint8_t number) {
  std::memset(bytes.data(), number, bytes.size());
  const int64_t sent = WallNanos();
  std::memcpy(bytes.data(), &sent, sizeof sent);
}

void Film(const Client& client, const Part& part, const Child::Report& report) {
  const TensorSpec spec = {.dtype = DType::kUint8,
                           .shape = {static_cast<int64_t>(part.load.bytes)}};
  Publisher output = OpenOutput(client, part, {.layout = LayoutOf(spec)});
  std::vector<uint8_t> ballast(part.load.ballast);
  std::chrono::milliseconds period = kFirstCameraPeriod;
  ForEachFrame(report, [&](uint8_t number) {
    const auto next = std::chrono::steady_clock::now() + std::exchange(period, kCameraPeriod);
    std::ranges::fill(ballast, number);
    Loan loan = Must(output.Acquire());
    WriteNumbered(Must(loan.Map(MapMode::kWrite)), number);
    Must(output.Publish(std::move(loan)));
    std::this_thread::sleep_until(next);
    return std::nullopt;
  });
}

void PassOn(const Client& client, const Part& part, const Child::Report& report) {
  Subscriber input = Must(client.Subscribe(part.input()));
  Publisher output = OpenOutput(client, part);
  ForEachFrame(report, [&](uint8_t number) {
    const Frame frame = Must(input.Receive(kStageTimeout));
    MapNumbered(frame, number);
    Must(output.Forward(frame));
    return std::nullopt;
  });
}

void TimeArrivals(const Client& client, const Part& part, const Child::Report& report) {
  Subscriber input = Must(client.Subscribe(part.input()));
  std::vector<uint8_t> ballast(part.load.ballast);
  ForEachFrame(report, [&](uint8_t number) {
    const Mapping bytes = MapNumbered(Must(input.Receive(kStageTimeout)), number);
    int64_t sent = 0;
    std::memcpy(&sent, bytes.data(), sizeof sent);
    const int64_t nanos = WallNanos() - sent;
    const std::byte* const filled = bytes.data() + sizeof sent;
    if (bytes.size() != part.load.bytes ||
        std::memcmp(filled, filled + 1, part.load.bytes - sizeof sent - 1) != 0) {
      throw std::runtime_error("a frame was torn");
    }
    std::ranges::fill(ballast, number);
    return static_cast<double>(nanos) / 1000;
  });
}

Child::Body InCpp(const Daemon& daemon, const Part& part) {
  const auto play = part.place == 0 ? Film : part.place == kLastStage ? TimeArrivals : PassOn;
  return
      [&daemon, part, play](const Child::Report& report) { play(daemon.Connect(), part, report); };
}

// The last stage is first, since a team's samples are those of its first member.
std::vector<Child::Body> CastPipeline(const Player& player, const Daemon& daemon, Load load) {
  static int topics = 0;
  const std::string topic = absl::StrCat("pipeline", getpid(), "/", ++topics);
  std::vector<Child::Body> bodies;
  for (int place = kLastStage; place >= 0; --place) {
    bodies.push_back(player(daemon, {.topic = topic, .place = place, .load = load}));
  }
  return bodies;
}

struct Resolution {
  const char* name = nullptr;
  size_t bytes = 0;
  double lead = 0;  // How many times longer iceoryx2 must take.
};

constexpr size_t kRgb1080pBytes = size_t{1920} * 1080 * 3;
constexpr std::array kResolutions = {Resolution{"1080p", kRgb1080pBytes, 3},
                                     Resolution{"4k", 4 * kRgb1080pBytes, 10}};

// `rival` may be empty.
void ComparePipelines(Run& run, const std::string& prefix, const Player& ours,
                      const Player& rival) {
  for (const auto& [resolution, bytes, lead] : kResolutions) {
    const Daemon daemon;
    std::list<std::list<Team>> pipelines;
    std::vector<Side> sides;
    const auto add = [&](const char* name, const Player& player, Load load) -> const auto& {
      std::list<Team>& teams = pipelines.emplace_back();
      const Team& team = teams.emplace_back(CastPipeline(player, daemon, load));
      sides.push_back({name, std::bind_front(&Team::Turn, &team)});
      return teams;
    };
    Figures memory = {{kOurs, SettledMebibytes(run, add(kOurs, ours, {bytes}), &daemon)}};
    if (rival) {
      memory.emplace_back("iceoryx2",
                          SettledMebibytes(run, add("iceoryx2", rival, {bytes}), nullptr));
    }
    add("64B", ours, {.bytes = 64}).front().Turn();
    add("64B_ballast", ours, {.bytes = 64, .ballast = bytes}).front().Turn();

    const std::string latency = absl::StrCat(prefix, "_", resolution, "_us");
    const std::string footprint = absl::StrCat(prefix, "_", resolution, "_mib");
    run.Compare(latency, run.quick() ? 1 : 30, sides);
    run.Record(footprint, memory);
    run.AtMost(latency, kOurs, "64B", 1.25);
    run.AtMost(latency, kOurs, "64B_ballast", 1.25);
    if (!rival) continue;
    run.AtLeast(latency, "iceoryx2", kOurs, lead);
    run.AtMost(footprint, kOurs, "iceoryx2", 2);
  }
}

#ifdef TENSORBROKER_ICEORYX2
Child::Body InRust(const Daemon& /*daemon*/, const Part& part) {
  const Setup setup = {
      .waiting = Waiting::kSleep, .bytes = part.load.bytes, .depth = 1, .lossless = true};
  return Iceoryx2Body(absl::StrCat("stage", part.place), part.topic, setup);
}
#else
constexpr std::nullptr_t InRust = nullptr;
#endif

void MeasurePipeline(Run& run) { ComparePipelines(run, "pipeline", InCpp, InRust); }

const Section kPipelineSection("pipeline", MeasurePipeline);

#ifdef TENSORBROKER_PYTHON
Player InPython(const char* side) {
  return [side](const Daemon& daemon, const Part& part) {
    return Executing(absl::StrFormat("%s '%s/python_pipeline.py' %s '%s' %s %d %d %d",
                                     TENSORBROKER_PYTHON, TENSORBROKER_SCRIPTS, side, daemon.dir(),
                                     part.topic, part.place, part.load.bytes, part.load.ballast));
  };
}

void MeasurePythonPipeline(Run& run) {
  ComparePipelines(run, "python_pipeline", InPython(kOurs), InPython("iceoryx2"));
}

const Section kPythonPipelineSection("python_pipeline", MeasurePythonPipeline);
#endif

}  // namespace
}  // namespace tensorbroker::bench
