// A daemon with a descriptor store is killed, and loses nothing.

#include <atomic>
#include <future>
#include <random>
#include <thread>

#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

class RestartTest : public DaemonTest {
 protected:
  explicit RestartTest(const std::string& config = "budget_mib: 8")
      : DaemonTest({.config = config, .store_size = 128}) {}

  void Restart(int signal = SIGKILL) {
    daemon_.Kill(signal);
    daemon_.Start();
  }

  void TearDown() override {
    DaemonTest::TearDown();
    if (HasFailure()) return;
    EXPECT_THAT(daemon_.store().Names(), testing::Not(testing::Contains(testing::StartsWith("o"))));
  }
};

TEST_F(RestartTest, NamesTicketsHoldsAndQuotasComeBack) {
  const Client client = Connect();
  const Tensor held = Must(client.CreateTensor(Bytes(6 << 20)));
  Stamp(held, 1);
  const uint64_t generation = Must(held.Bind("name"));
  const std::string ticket = Must(Must(held.Slice(0, 0, 4096)).Share());
  const std::string brief = Must(held.Share(Access::kRead, absl::Milliseconds(1)));
  for (const int signal : {SIGKILL, SIGTERM, SIGKILL}) Restart(signal);
  EXPECT_TRUE(daemon_.Stats().survives_restart());
  EXPECT_EQ(Must(client.Open("name")).generation(), generation);
  EXPECT_EQ(StampOf(Must(Connect().Redeem(ticket))), 1);
  EXPECT_ERROR(client.Redeem(brief), kNotFound, "");
  EXPECT_GT(Must(held.Bind("name")), generation);
  EXPECT_ERROR(client.CreateTensor(Bytes(3 << 20)), kResourceExhausted, "6.0 MiB in use");
}

class RoomyRestartTest : public RestartTest {
 protected:
  RoomyRestartTest() : RestartTest("") {}
};

TEST_F(RoomyRestartTest, AWholeModelComesBack) {
  LayoutSpec spec = {.metadata = {{"format", "pt"}}};
  for (size_t i = 0; i < kMaxTensors; ++i) {
    spec.tensors.push_back(
        {.dtype = DType::kUint8,
         .shape = {8},
         .name = "model.layers." + std::to_string(i) + ".self_attn.q_proj.weight"});
  }
  const Layout layout = Must(Layout::Create(spec));
  {
    const TensorSet made = Must(Connect().CreateSet(spec));
    Stamp(Must(made.tensor(kMaxTensors - 1)), 7);
    Must(made.Bind("model"));
  }
  Restart();
  const TensorSet opened = Must(Connect().OpenSet("model"));
  EXPECT_TRUE(opened.layout() == layout);
  EXPECT_EQ(StampOf(Must(opened.tensor(spec.tensors.back().name))), 7);
}

TEST_F(RestartTest, ThoseWhoDiedMeanwhileAreDroppedAndNewcomersGetFrames) {
  Process publisher = Spawn("PublishOnCue", {"s"});
  Process doomed = Spawn("HoldOneFrame", {"s"});
  ASSERT_EQ(doomed.ReadLine(), "subscribed");
  daemon_.Kill();
  doomed.Kill();
  daemon_.Start();
  Subscriber newcomer = Must(Connect().Subscribe("s"));
  publisher.WriteLine("7");
  EXPECT_EQ(StampOf(Must(newcomer.Receive(kPatience))), 7);
  EXPECT_TRUE(Eventually([&] { return daemon_.Streams().streams(0).subscribers_size() == 1; }));
  daemon_.Kill();
  publisher.Kill();
  daemon_.Start();
  EXPECT_ERROR(newcomer.Receive(absl::InfiniteDuration()), kUnavailable, "no publisher");
  EXPECT_FALSE(newcomer.orphaned());
}

TEST_F(RestartTest, NoCallFailsAndNoFrameIsLostWhileItIsKilledAtRandom) {
  const Process publisher = Spawn("Flood", {"s"});
  Subscriber subscriber = Must(Connect().Subscribe("s", {.delivery = Delivery::kLossless}));
  std::atomic<bool> done = false;
  std::atomic<bool> called = false;
  auto streaming = std::async(std::launch::async, [&] {
    for (uint64_t next = Must(subscriber.Receive(kPatience)).sequence() + 1; !called; ++next) {
      ASSERT_EQ(Must(subscriber.Receive(kPatience)).sequence(), next);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  });
  auto calling = std::async(std::launch::async, [&] {
    const Client client = Connect();
    for (uint64_t stamp = 0; !done; ++stamp) {
      const Tensor tensor = Must(client.CreateTensor(Bytes(4096)));
      Stamp(tensor, stamp);
      Must(tensor.Bind("churn"));
      ASSERT_EQ(StampOf(Must(client.Open("churn"))), stamp);
      ASSERT_EQ(StampOf(Must(client.Redeem(Must(tensor.Share())))), stamp);
      if (stamp % 8 == 0) Must(Must(Connect().Subscribe("s")).Receive(kPatience));
    }
  });
  std::mt19937 random(5);
  for (int round = 0; round < 40; ++round) {
    daemon_.Kill();
    round % 4 == 0 ? daemon_.Launch() : daemon_.Start();  // So it is also killed while it recovers.
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 60000));
  }
  done = true;
  calling.wait();  // It may want a frame, which needs the lossless subscriber to keep up.
  called = true;
  streaming.get();
  calling.get();
}

TEST_F(RestartTest, RefusesWhatTheStoreCouldNotKeep) {
  const Client client = Connect();
  std::vector<Tensor> tensors;
  absl::StatusOr<Tensor> next;
  while ((next = client.CreateTensor(Bytes(8))).ok()) tensors.push_back(*next);
  EXPECT_ERROR(next, kResourceExhausted, "FileDescriptorStoreMax");
  EXPECT_EQ(tensors.size(), 125);  // The journal, and the client's socket and pidfd.
  Restart();
  EXPECT_EQ(daemon_.Stats().buffers(), 125);
}

TEST_F(RestartTest, UnreadableStateMeansAnEmptyStartNotACrashLoop) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(4096)));
  daemon_.Kill();
  ASSERT_EQ(pwrite(daemon_.store().Peek("j0"), "scribble", 8, 40), 8);
  daemon_.Start();
  EXPECT_THAT(daemon_.Log(), testing::HasSubstr("starting empty, since the journal is damaged"));
  EXPECT_ERROR(tensor.Share(), kUnavailable, "restarted");
  Must(Must(Connect().CreateTensor(Bytes(8))).Bind("after"));
  Restart();
  EXPECT_OK(Connect().Open("after"));
}

TB_ROLE(HoldNamedAndUnnamed) {
  const Client client = Connect();
  const Tensor held = Must(client.CreateTensor(Bytes(4096)));
  const Tensor unnamed = Must(client.CreateTensor(Bytes(4096)));
  Stamp(held, 1);
  Must(held.Bind("name"));
  Say(Must(held.Share()));
  Listen();
}

// The state is this release's with the number of version 1, which differs only in its streams.
TEST_F(RestartTest, AProgramOfAnEarlierProtocolKeepsItsMemoryUntilItExits) {
  Process earlier = Spawn("HoldNamedAndUnnamed");
  const std::string ticket = earlier.ReadLine();
  earlier.Stop();  // It has this release's library, and would connect again.
  daemon_.Kill();
  ASSERT_EQ(pwrite(daemon_.store().Peek("j0"), "\1", 1, 8), 1);
  daemon_.Start();
  EXPECT_THAT(daemon_.Log(), testing::HasSubstr("can make no more calls; restart it"));
  const Client client = Connect();
  const Tensor named = Must(client.Open("name"));
  Restart();  // It must not take this client for an earlier one too.
  EXPECT_OK(named.Share());
  EXPECT_EQ(StampOf(Must(client.Redeem(ticket))), 1);
  EXPECT_EQ(daemon_.Stats().buffers(), 2);
  earlier.Kill();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 1; }));
}

TEST_F(RestartTest, LostDescriptorCostsOnlyWhatNeededIt) {
  const Client client = Connect();
  Must(Must(client.CreateTensor(Bytes(8))).Bind("lost"));
  const std::string stored = daemon_.store().Names().at(1);  // After "j0" come the objects.
  Must(Must(client.CreateTensor(Bytes(8))).Bind("kept"));
  daemon_.Kill();
  daemon_.store().Lose(stored);
  daemon_.Start();
  EXPECT_ERROR(client.Open("lost"), kNotFound, "");
  EXPECT_OK(client.Open("kept"));
}

TEST_F(RestartTest, RestartsAreCountedAndANameKeepsItsWriter) {
  const Client client = Must(Client::Connect({.runtime_dir = daemon_.dir(), .name = "loader"}));
  Must(Must(client.CreateTensor(Bytes(8))).Bind("weights"));
  EXPECT_EQ(daemon_.Stats().restarts(), 0);
  Restart();
  Restart();
  EXPECT_EQ(daemon_.Stats().restarts(), 2);
  EXPECT_EQ(Must(client.ListNames()).at(0).writer, "loader");
}

TEST_F(RestartTest, StoppingTheServiceTellsItsClients) {
  const Publisher publisher = Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(8))}));
  daemon_.Kill(SIGTERM);
  daemon_.store().Clear();
  EXPECT_TRUE(Eventually([&] { return publisher.orphaned(); }));
}

}  // namespace
}  // namespace tensorbroker::test
