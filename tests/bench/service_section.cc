// The daemon after a restart, when it is full, and while it allocates a gigabyte.

#include <sys/resource.h>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tensorbroker/client.h"
#include "tests/bench/servers.h"
#include "tests/support/process.h"
#include "tests/support/store_stand_in.h"

namespace tensorbroker::bench {
namespace {

Tensor CreatePage(const Client& client) {
  return Must(client.CreateTensor({.dtype = DType::kUint8, .shape = {4096}}));
}

Client ConnectTo(const std::string& dir) { return Must(Client::Connect({.runtime_dir = dir})); }

void UseAllDescriptors() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// Milliseconds from starting a daemon until it has answered a client that was there before.
Samples TimeRestarts(const std::string& scratch, int buffers, int restarts) {
  UseAllDescriptors();
  const std::string dir = absl::StrCat(scratch, "/", getpid());
  test::StoreStandIn store(dir + ".notify", 2000);
  const auto launch = [&] {
    test::SpawnOptions options = {.merge_stderr = true};
    options.set_up = store.Bequeath(options.environment);
    return test::Process({test::ProgramPath("tensorbrokerd"), "--runtime-dir", dir}, options);
  };
  test::Process daemon = launch();
  const Client client = ConnectTo(dir);
  for (int index = 0; index < buffers; ++index) Must(CreatePage(client).Bind(absl::StrCat(index)));
  Samples samples;
  for (int restart = 0; restart < restarts; ++restart) {
    daemon.Kill();
    const int64_t start = NowNanos();
    daemon = launch();
    Must(client.ListNames("0"));
    samples.push_back(static_cast<double>(NowNanos() - start) / 1e6);
  }
  return samples;
}

void MeasureRestart(Run& run) {
  const Daemon scratch;
  const auto side = [&](const std::string& name, int buffers) {
    return Side{name, [&scratch, buffers] {
                  return InChild([&] { return TimeRestarts(scratch.dir(), buffers, 5); });
                }};
  };
  const double full = run.Compare("restart_ms", run.quick() ? 1 : 4,
                                  {side("1000_buffers", 1000), side("empty", 0)})["1000_buffers"];
  run.Target("serving within 100 ms of a restart, with 1,000 buffers",
             absl::StrFormat("%.0f ms", full), full <= 100);
}

// Microseconds to allocate a page, bind it, open it and drop both, with the mapping.
Samples TimeCalls(const std::string& dir) {
  return InChild([&dir] {
    const Client client = ConnectTo(dir);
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
  const Daemon full;
  const Child crowd([&full](const Child::Report& report) {
    UseAllDescriptors();
    std::vector<Tensor> held;
    for (int number = 0; number < 200; ++number) {
      const Client client = ConnectTo(full.dir());
      for (int buffer = 0; buffer < 25; ++buffer) held.push_back(CreatePage(client));
    }
    report({});
    pause();
  });
  crowd.Next();
  auto p50 = run.Compare("calls_us", run.quick() ? 2 : 10,
                         {{"full", [&] { return TimeCalls(full.dir()); }},
                          {"empty", [&] { return TimeCalls(empty.dir()); }}});
  const double rss = ResidentMebibytes(full.pid());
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
        const Client client = ConnectTo(daemon.dir());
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
      return TimeCalls(daemon.dir());
    };
  };
  auto p50 = run.Compare("beside_1gib_us", run.quick() ? 1 : 7,
                         {{"allocating", beside(true)}, {"busy", beside(false)}});
  const double ratio = p50["allocating"] / p50["busy"];
  run.Target("calls beside 1 GiB allocations within 1.5x of those beside a busy core",
             absl::StrFormat("%.2fx", ratio), ratio <= 1.5);
}

const Section kRestartSection("restart", MeasureRestart);
const Section kScaleSection("scale", MeasureScale);
const Section kLargeNeighbourSection("large_neighbour", MeasureLargeNeighbour);

}  // namespace
}  // namespace tensorbroker::bench
