// What each daemon costs with nothing to do. Ours has served one client first. Another of ours has
// a deep stream that nobody uses.

#include <ctime>

#include "absl/strings/str_format.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

double CpuSeconds(pid_t pid) {
  clockid_t clock = 0;
  timespec used = {};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    throw std::runtime_error("cannot read a daemon's CPU time");
  }
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(used));
}

void MeasureIdle(Run& run) {
  const Daemon daemon;
  const Roudi roudi;
  const Daemon with_stream;
  const Child owner([&](const Child::Report& report) {
    const Client client = with_stream.Connect();
    const Publisher publisher = Must(
        client.CreateStream("s", {.layout = LayoutOf({DType::kUint8, {64}}), .depth = 60'000}));
    const Subscriber subscriber = Must(client.Subscribe("s"));
    report({});
    pause();
  });
  owner.Next();
  sleep(1);
  const int seconds = run.quick() ? 3 : 20;
  const double ours_before = CpuSeconds(daemon.pid());
  const double theirs_before = CpuSeconds(roudi.pid());
  const double with_stream_before = CpuSeconds(with_stream.pid());
  sleep(seconds);
  const double cpu = (CpuSeconds(daemon.pid()) - ours_before) * 100 / seconds;
  const double rss = ResidentMebibytes(daemon.pid());
  run.Record(
      "idle_cpu_percent",
      {{"tensorbroker", cpu},
       {"with_deep_stream", (CpuSeconds(with_stream.pid()) - with_stream_before) * 100 / seconds},
       {"iceoryx", (CpuSeconds(roudi.pid()) - theirs_before) * 100 / seconds}});
  run.Record("idle_rss_mib", {{"tensorbroker", rss}, {"iceoryx", ResidentMebibytes(roudi.pid())}});
  run.Target("idle daemon under 25 MiB and 0.1% CPU", absl::StrFormat("%.1f MiB, %.3f%%", rss, cpu),
             rss < 25 && cpu < 0.1);
}

const Section kIdleSection("idle", MeasureIdle);

}  // namespace
}  // namespace tensorbroker::bench
