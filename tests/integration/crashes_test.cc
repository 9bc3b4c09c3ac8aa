// Publishers and subscribers that are killed, stopped or slow.

#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using CrashesTest = DaemonTest;

TEST_F(CrashesTest, FramesOutliveTheirPublisherAndTheNextCarriesOn) {
  Process first = Spawn("PublishOnCue", {"s"});
  ASSERT_EQ(first.ReadLine(), "ready");
  const Client client = Connect();
  Subscriber subscriber = Must(client.Subscribe("s"));
  const StreamOptions larger = {.layout = LayoutOf(Bytes(8192)), .allow_lossless = true};
  EXPECT_ERROR(client.CreateStream("s", {.layout = larger.layout, .wait = absl::ZeroDuration()}),
               kAlreadyExists, absl::StrCat("pid ", first.pid()));
  first.WriteLine("41");
  ASSERT_EQ(first.ReadLine(), "1");
  first.Kill();
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), 41);
  EXPECT_ERROR(subscriber.Receive(absl::InfiniteDuration()), kUnavailable, "no publisher");

  Subscriber newcomer = Must(client.Subscribe("s"));  // The daemon admits it.
  Publisher second = Must(client.CreateStream("s", larger));
  EXPECT_EQ(PublishStamped(second, 42), 2);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), 42);
  EXPECT_EQ(Must(newcomer.Receive(kPatience)).layout().total_bytes(), 8192);
}

TEST_F(CrashesTest, NoFrameIsTornOrLostWhileBothSidesAreKilledAtRandom) {
  Process publisher = Spawn("Flood", {"s"});
  Subscriber subscriber = Must(Connect().Subscribe("s", {.delivery = Delivery::kLossless}));
  std::mt19937 random(1);
  uint64_t last = 0;
  for (int round = 0; round < 20; ++round) {
    const Process other = Spawn("Drain", {"s"});
    const uint64_t count = daemon_.Streams().streams(0).published() + 2000 + random() % 20000;
    while (last < count) {
      const absl::StatusOr<Frame> frame = subscriber.Receive(kPatience);
      if (absl::IsUnavailable(frame.status())) continue;
      ASSERT_OK(frame);
      ASSERT_EQ(StampOf(*frame), frame->timestamp_ns());
      ASSERT_TRUE(last == 0 || frame->sequence() == last + 1);
      last = frame->sequence();
    }
    publisher = Spawn("Flood", {"s"});  // The old one is killed once the new one is on its way.
  }
}

TEST_F(CrashesTest, DeadLosslessSubscriberStopsBlocking) {
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64)), .allow_lossless = true}));
  Process subscriber = Spawn("Drain", {"s"});
  ASSERT_EQ(subscriber.ReadLine(), "subscribed");
  subscriber.Stop();
  for (int frame = 0; frame < 6; ++frame) PublishStamped(publisher, 1);
  EXPECT_ERROR(publisher.Publish(Must(publisher.Acquire()), {.timeout = absl::Milliseconds(5)}),
               kDeadlineExceeded, absl::StrCat("pid ", subscriber.pid()));
  subscriber.Signal(SIGKILL);
  EXPECT_EQ(PublishStamped(publisher, 1), 7);
}

TEST_F(CrashesTest, StoppedHolderKeepsItsFrameAndStallsNobody) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(4096))}));
  Subscriber inference = Must(client.Subscribe("s"));
  Process recorder = Spawn("HoldOneFrame", {"s"});
  ASSERT_EQ(recorder.ReadLine(), "subscribed");
  PublishStamped(publisher, 1);
  ASSERT_EQ(recorder.ReadLine(), "1");
  recorder.Stop();
  daemon_.process().Stop();
  for (uint64_t stamp = 1; stamp < 5000; ++stamp) {
    ASSERT_EQ(StampOf(Must(inference.Receive(absl::ZeroDuration()))), stamp);
    PublishStamped(publisher, stamp + 1);
  }
  daemon_.process().Signal(SIGCONT);
  const v1::StreamInfo stream = daemon_.Streams().streams(0);
  ASSERT_EQ(stream.subscribers_size(), 2);
  for (const v1::SubscriberInfo& info : stream.subscribers()) {
    EXPECT_EQ(info.delivered() + info.dropped() + info.pending(), 5000);
  }
  recorder.Signal(SIGCONT);
  recorder.WriteLine("again");
  EXPECT_EQ(recorder.ReadLine(), "1");
}

TEST_F(CrashesTest, StoppedPublisherIsNamedAsTheCauseOfAFailedSubscription) {
  Process publisher = Spawn("PublishOnCue", {"s"});
  ASSERT_EQ(publisher.ReadLine(), "ready");
  publisher.Stop();
  EXPECT_ERROR(Must(Client::Connect({.timeout = absl::Seconds(2)})).Subscribe("s"),
               kDeadlineExceeded, "has not admitted");
}

TB_ROLE(ChurnBuffers) {
  const Client client = Connect();
  Say("churning");
  while (true) Stamp(Must(client.CreateTensor(Bytes(65536))), 1);
}

TEST_F(CrashesTest, ClientKilledInAnyStepOfAnAllocationLeavesNothing) {
  std::mt19937 random(2);
  for (int round = 0; round < 20; ++round) {
    Process client = Spawn("ChurnBuffers");
    ASSERT_EQ(client.ReadLine(), "churning");
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
    ASSERT_EQ(client.Kill(), 128 + SIGKILL);
    ASSERT_TRUE(daemon_.BecomesEmpty());
  }
}

TB_ROLE(WorkUnderSignals) {
  struct sigaction interrupt{};
  interrupt.sa_handler = [](int) {};
  sigaction(SIGUSR1, &interrupt, nullptr);
  Say("ready");
  const Client client = Connect();
  for (int round = 0; round < 50; ++round) Must(client.CreateTensor(Bytes(4096)));
  Subscriber subscriber = Must(client.Subscribe("s"));
  EXPECT_ERROR(subscriber.Receive(absl::Milliseconds(50)), kDeadlineExceeded, "");
  EXPECT_ERROR(WaitAny({&subscriber}, absl::Milliseconds(50)), kDeadlineExceeded, "");
}

TEST_F(CrashesTest, CallsSurviveInterruptions) {
  const Publisher publisher = Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64))}));
  Process client = Spawn("WorkUnderSignals");
  ASSERT_EQ(client.ReadLine(), "ready");
  {
    const std::jthread pest([&client](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(200))) {
        client.Signal(SIGUSR1);
      }
    });
    client.ReadAll();
  }
  EXPECT_EQ(client.Wait(), 0);
}

}  // namespace
}  // namespace tensorbroker::test
