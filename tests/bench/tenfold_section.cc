// What each call costs, and the daemon's memory, with ten times as many things in the daemon.

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "tests/bench/crowd.h"

namespace tensorbroker::bench {
namespace {

constexpr std::array kTimedCalls = {"connect", "allocate", "bind",   "open",     "share",
                                    "redeem",  "list",     "create", "subscribe"};

Publisher CreateSmallStream(const Client& client, const std::string& name) {
  return Must(client.CreateStream(
      name, {.layout = LayoutOf(PageSpec()), .depth = 1, .loans = 1, .slots = 3}));
}

Subscriber JoinSmallStream(const Client& client, const std::string& name) {
  return Must(client.Subscribe(name, {.max_held = 1}));
}

// Microseconds for each of kTimedCalls in turn, again and again.
Samples TimeEveryCall(const Daemon& daemon) {
  Samples samples;
  const auto timed = [&samples](auto call) {
    const int64_t start = NowNanos();
    auto result = call();
    samples.push_back(static_cast<double>(NowNanos() - start) / 1e3);
    return result;
  };
  for (int turn = 0; turn < 20; ++turn) {
    const std::string stream = absl::StrCat(getpid(), "/", turn);
    const Client client = timed([&] { return daemon.Connect(); });
    Must(client.ListNames("timed"));  // Only a call opens its gRPC connection.
    const Tensor page = timed([&] { return CreatePage(client); });
    timed([&] { return Must(page.Bind("timed")); });
    const Tensor opened = timed([&] { return Must(client.Open("timed")); });
    const std::string ticket = timed([&] { return Must(page.Share()); });
    const Tensor redeemed = timed([&] { return Must(client.Redeem(ticket)); });
    timed([&] { return Must(client.ListNames("timed")); });
    const Publisher publisher = timed([&] { return CreateSmallStream(client, stream); });
    timed([&] { return JoinSmallStream(client, stream); });
  }
  return samples;
}

void CompareMemory(Run& run, const std::string& what, int count,
                   const std::array<Crowd, 3>& crowds) {
  const auto kibibytes_each = [&](const Crowd& crowd, int things) {
    return (crowd.mebibytes() - crowds[0].mebibytes()) * 1024 / (things - 1);
  };
  const std::string key = "tenfold_" + what + "_kib_each";
  run.Record(key, {{"1x", kibibytes_each(crowds[1], count)},
                   {"10x", kibibytes_each(crowds[2], 10 * count)}});
  run.AtMost(key, "10x", "1x", 1.5);
}

void CompareCalls(Run& run, const std::string& what, const Crowd& some, const Crowd& many) {
  std::array<std::array<Samples, kTimedCalls.size()>, 2> times;
  for (int round = 0; round < (run.quick() ? 2 : 40); ++round) {
    const Daemon& daemon = (round % 2 == 0 ? some : many).daemon;
    const Samples samples = InChild([&daemon] { return TimeEveryCall(daemon); });
    for (size_t index = 0; index < samples.size(); ++index) {
      times[round % 2][index % kTimedCalls.size()].push_back(samples[index]);
    }
  }
  Figures ratios;
  for (size_t call = 0; call < kTimedCalls.size(); ++call) {
    ratios.emplace_back(kTimedCalls[call],
                        Percentile(times[1][call], 50) / Percentile(times[0][call], 50));
  }
  run.Record("tenfold_" + what + "_ratio", ratios);
  const auto [call, ratio] = std::ranges::max(ratios, {}, &Figures::value_type::second);
  run.Target("ten times the " + what + ": each call within 1.5x",
             absl::StrFormat("%.2fx, for %s", ratio, call), ratio <= 1.5);
}

void CompareTenfold(Run& run, const std::string& what, int count, const Crowd::Make& make) {
  // One brings in the code that serves it, which is no part of the growth.
  const std::array<Crowd, 3> crowds = {{{1, make}, {count, make}, {10 * count, make}}};
  CompareMemory(run, what, count, crowds);
  CompareCalls(run, what, crowds[1], crowds[2]);
}

// The larger counts are near the default limits for one user.
void MeasureTenfold(Run& run) {
  CompareTenfold(run, "buffers", 700,
                 [](const Daemon&, const Client& client, int) { return CreatePage(client); });
  CompareTenfold(run, "names", 800, [](const Daemon&, const Client& client, int number) {
    static const Tensor named = CreatePage(client);
    return Must(named.Bind(absl::StrCat("name/", number)));
  });
  CompareTenfold(run, "clients", 50, [](const Daemon& daemon, const Client&, int) {
    const Client client = daemon.Connect();
    Must(client.ListNames());
    return client;
  });
  CompareTenfold(run, "streams", 80, [](const Daemon&, const Client& client, int number) {
    const std::string name = absl::StrCat(number);
    auto publisher = std::make_shared<Publisher>(CreateSmallStream(client, name));
    return std::pair(publisher, std::make_shared<Subscriber>(JoinSmallStream(client, name)));
  });
}

const Section kTenfoldSection("tenfold", MeasureTenfold);

}  // namespace
}  // namespace tensorbroker::bench
