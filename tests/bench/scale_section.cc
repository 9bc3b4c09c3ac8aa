// The daemon when it is full, and while it allocates a gigabyte.

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tests/bench/crowd.h"

namespace tensorbroker::bench {
namespace {

// Microseconds to allocate a page, bind it, open it and drop both, with the mapping.
Samples TimeBindAndOpen(const Daemon& daemon) {
  return InChild([&daemon] {
    const Client client = daemon.Connect();
    Samples samples;
    for (int round = 0; round < 200; ++round) {
      const int64_t start = NowNanos();
      Must(CreatePage(client).Bind("timed"));
      Must(client.Open("timed"));
      samples.push_back(static_cast<double>(NowNanos() - start) / 1e3);
    }
    return samples;
  });
}

void MeasureScale(Run& run) {
  const Daemon empty;
  const Crowd full(200, [](const Daemon& daemon, const Client&, int) {
    const Client client = daemon.Connect();
    std::vector<Tensor> held(25);
    for (Tensor& each : held) each = CreatePage(client);
    return held;
  });
  auto p50 = run.Compare("calls_us", run.quick() ? 2 : 10,
                         {{"full", [&] { return TimeBindAndOpen(full.daemon); }},
                          {"empty", [&] { return TimeBindAndOpen(empty); }}});
  const double rss = full.mebibytes();
  run.Record("scale_rss_mib", {{"full", rss}, {"empty", ResidentMebibytes(empty.pid())}});
  const double ratio = p50["full"] / p50["empty"];
  run.Target("with 200 clients and 5,000 buffers, under 64 MiB and calls within 1.5x",
             absl::StrFormat("%.1f MiB, %.2fx", rss, ratio), rss < 64 && ratio <= 1.5);
}

void MeasureLargeNeighbour(Run& run) {
  const Daemon daemon;
  // The fair comparison is a neighbour that keeps a core as busy, without the daemon.
  const auto beside = [&daemon](bool allocating) {
    return [&daemon, allocating] {
      const Child neighbour([&](const Child::Report& report) {
        const Client client = daemon.Connect();
        report({});
        while (true) {
          if (!allocating) {
            NowNanos();
            continue;
          }
          Must(client.CreateTensor({.dtype = DType::kUint8, .shape = {1 << 30}}));
        }
      });
      neighbour.Next();
      return TimeBindAndOpen(daemon);
    };
  };
  auto p50 = run.Compare("beside_1gib_us", run.quick() ? 1 : 7,
                         {{"allocating", beside(true)}, {"busy", beside(false)}});
  const double ratio = p50["allocating"] / p50["busy"];
  run.Target("calls beside 1 GiB allocations within 1.5x of those beside a busy core",
             absl::StrFormat("%.2fx", ratio), ratio <= 1.5);
}

const Section kScaleSection("scale", MeasureScale);
const Section kLargeNeighbourSection("large_neighbour", MeasureLargeNeighbour);

}  // namespace
}  // namespace tensorbroker::bench
