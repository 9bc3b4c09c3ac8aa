// From SIGKILL of a small process until another process can tell that its hold is free.

#include "absl/strings/str_format.h"
#include "grpcpp/create_channel.h"
#include "shm/os/clock.h"
#include "shm/runtime_dir.h"
#include "tensorbroker/client.h"
#include "tensorbroker/image.h"
#include "tensorbroker/v1/admin.grpc.pb.h"
#include "tests/bench/servers.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {
namespace {

double NowMicros() { return static_cast<double>(NowNanos()) / 1e3; }

// `hold` takes something and keeps it; `freed` waits until it is free, and gives that time.
double TimeKill(const std::function<void()>& hold,
                const std::function<double(const Child&)>& freed) {
  const Child victim([&hold](const Child::Report& report) {
    hold();
    report({});
    pause();
  });
  victim.Next();
  usleep(5000);  // Lets it get to sleep.
  const double killed = NowMicros();
  kill(victim.pid(), SIGKILL);
  return freed(victim) - killed;
}

// Reports once when it is watching, and then the time at which it hears of each freed buffer.
void WatchFrees(const std::string& dir, const Child::Report& report) {
  const auto admin = v1::Admin::NewStub(
      grpc::CreateChannel("unix://" + dir + kAdminSocket, grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  const auto events = admin->Watch(&context, {});
  for (v1::Event event; events->Read(&event);) {
    if (event.kind() == v1::Event::WATCHING || event.kind() == v1::Event::BUFFER_FREED) {
      report({NowMicros()});
    }
  }
}

Samples Repeat(const std::function<double()>& measure) {
  Samples samples(15);
  for (double& sample : samples) sample = measure();
  return samples;
}

void MeasureReclaim(Run& run) {
  const Daemon daemon;
  const Roudi roudi;
  const Child watcher([&](const Child::Report& report) { WatchFrees(daemon.dir(), report); });
  watcher.Next();

  const auto hold_tensor = [&daemon] {
    static const TensorSet held = Must(daemon.Connect().CreateSet(Nv12(1920, 1080)));
  };
  const auto ours = [&] {
    return TimeKill(hold_tensor, [&watcher](const Child&) { return watcher.Next()[0]; });
  };
  const auto iceoryx = [] {
    const Child publisher([](const Child::Report& report) {
      IceoryxOutliveHolder();
      report({NowMicros()});
    });
    const double time =
        TimeKill(IceoryxHoldChunk, [&](const Child&) { return publisher.Next()[0]; });
    publisher.AwaitHangUp();
    return Samples{time};
  };
  const auto floor = [] {
    return TimeKill([] {},
                    [](const Child& victim) {
                      victim.AwaitHangUp();
                      return NowMicros();
                    });
  };
  auto p50 = run.Compare("reclaim_us", run.quick() ? 3 : 9,
                         {{"tensorbroker", [&] { return Repeat(ours); }},
                          {"iceoryx", iceoryx},
                          {"floor", [&] { return Repeat(floor); }}});
  const double ratio = p50["iceoryx"] / p50["tensorbroker"];
  run.Target("a killed process's hold is free 100x sooner than with iceoryx",
             absl::StrFormat("%.0fx", ratio), ratio >= 100);
}

const Section kReclaimSection("reclaim", MeasureReclaim);

}  // namespace
}  // namespace tensorbroker::bench
