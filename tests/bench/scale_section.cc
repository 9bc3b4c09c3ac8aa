// The daemon when it is full, and while it allocates a gigabyte.

#include <any>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

// Microseconds for each `calls`, by a new client.
Samples TimeCalls(const Daemon& daemon, int count, void (*calls)(const Client&)) {
  return InChild([&] {
    const Client client = daemon.Connect();
    Samples samples;
    for (int round = 0; round < count; ++round) {
      const int64_t start = NowNanos();
      calls(client);
      samples.push_back(static_cast<double>(NowNanos() - start) / 1e3);
    }
    return samples;
  });
}

void BindAndOpen(const Client& client) {
  Must(CreatePage(client).Bind("timed"));
  Must(client.Open("timed"));
}

Samples TimeBindAndOpen(const Daemon& daemon) { return TimeCalls(daemon, 200, BindAndOpen); }

std::pair<Publisher, Subscriber> SmallStream(const Client& client) {
  static int streams = 0;
  const std::string name = absl::StrCat(getpid(), "/", ++streams);
  Publisher publisher = Must(client.CreateStream(
      name, {.layout = LayoutOf(PageSpec()), .depth = 1, .loans = 1, .slots = 3}));
  return {std::move(publisher), Must(client.Subscribe(name, {.max_held = 1}))};
}

void MakeEveryCall(const Client& client) {
  BindAndOpen(client);
  Must(client.Redeem(Must(Must(client.Open("timed")).Share())));
  Must(client.ListNames("timed"));
  SmallStream(client);
}

// Makes one of the things that a daemon can have many of. It lasts as long as the result.
using Make = std::function<std::any(const Daemon&, const Client&)>;

// A daemon, and a process that keeps `count` things in it.
struct Crowded {
  Crowded(int count, const Make& make)
      : crowd([&](const Child::Report& report) {
          UseAllDescriptors();
          const Client client = daemon.Connect();
          std::vector<std::any> kept(count);
          for (std::any& each : kept) each = make(daemon, client);
          report({});
          pause();
        }) {
    crowd.Next();
  }

  double mebibytes() const { return ResidentMebibytes(daemon.pid()); }

  const Daemon daemon;
  const Child crowd;
};

void MeasureScale(Run& run) {
  const Daemon empty;
  const Crowded full(200, [](const Daemon& daemon, const Client&) {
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

void CompareTenfold(Run& run, const std::string& what, int count, const Make& make) {
  // One of each brings in the code that serves it, which is no part of the growth.
  const Crowded one(1, make), some(count, make), many(10 * count, make);
  const auto kibibytes_each = [&one](const Crowded& crowded, int things) {
    return (crowded.mebibytes() - one.mebibytes()) * 1024 / (things - 1);
  };
  const std::string memory = "tenfold_" + what + "_kib_each";
  run.Record(memory,
             {{"1x", kibibytes_each(some, count)}, {"10x", kibibytes_each(many, 10 * count)}});
  run.AtMost(memory, "10x", "1x", 1.5);

  const auto side = [](const std::string& name, const Crowded& crowded) {
    return Side{name, [&crowded] { return TimeCalls(crowded.daemon, 20, MakeEveryCall); }};
  };
  const std::string time = "tenfold_" + what + "_us";
  run.Compare(time, run.quick() ? 1 : 15, {side("1x", some), side("10x", many)});
  run.AtMost(time, "10x", "1x", 1.5);
}

void MeasureTenfold(Run& run) {
  CompareTenfold(run, "buffers", 700,
                 [](const Daemon&, const Client& client) { return CreatePage(client); });
  CompareTenfold(run, "names", 700, [](const Daemon&, const Client& client) {
    static const Tensor named = CreatePage(client);
    static int names = 0;
    return Must(named.Bind(absl::StrCat("name/", ++names)));
  });
  CompareTenfold(run, "clients", 50, [](const Daemon& daemon, const Client&) {
    const Client client = daemon.Connect();
    Must(client.ListNames());  // Only a call opens its gRPC connection.
    return client;
  });
  CompareTenfold(run, "streams", 80, [](const Daemon&, const Client& client) {
    return std::make_shared<std::pair<Publisher, Subscriber>>(SmallStream(client));
  });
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
const Section kTenfoldSection("tenfold", MeasureTenfold);
const Section kLargeNeighbourSection("large_neighbour", MeasureLargeNeighbour);

}  // namespace
}  // namespace tensorbroker::bench
