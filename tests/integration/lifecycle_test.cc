// Starting, stopping and exiting, in any order, with no descriptor store.

#include <algorithm>
#include <filesystem>
#include <set>
#include <thread>

#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using LifecycleTest = DaemonTest;

TEST_F(LifecycleTest, AllSixOrdersOfStartingConvergeOverStaleSockets) {
  std::string order = "dps";
  do {
    SCOPED_TRACE(order);
    daemon_.Kill();
    std::optional<Process> publisher;
    std::optional<Process> subscriber;
    for (const char party : order) {
      if (party == 'd') daemon_.Start();
      if (party == 'p') publisher = Spawn("PublishOnCue", {"s"});
      if (party == 's') subscriber = Spawn("HoldOneFrame", {"s"});
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    ASSERT_EQ(subscriber->ReadLine(), "subscribed");
    publisher->WriteLine("5");
    ASSERT_EQ(subscriber->ReadLine(), "5");
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(LifecycleTest, SecondDaemonRefusesAndLeavesTheFirstReachable) {
  Process second({ProgramPath("tensorbrokerd")}, {.merge_stderr = true});
  EXPECT_THAT(second.ReadAll(), testing::HasSubstr("already serving"));
  EXPECT_EQ(second.Wait(), 1);
  EXPECT_OK(Connect().CreateTensor(Bytes(8)));
}

TEST_F(LifecycleTest, StopsCleanlyWithCallsWaitingAndSaysSoAfterwards) {
  Process waiting = Spawn("HoldOneFrame", {"never"});
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().charged_bytes() > 0; }));  // Its seat.
  EXPECT_EQ(daemon_.Kill(SIGTERM), 0);
  EXPECT_FALSE(std::filesystem::exists(daemon_.dir() + "/fd.sock"));
  EXPECT_ERROR(Client::Connect({.timeout = absl::Milliseconds(20)}), kUnavailable, daemon_.dir());
}

TEST_F(LifecycleTest, StreamsAndMappingsOutliveTheDaemonAndOldHandlesSaySo) {
  const Client client = Connect();
  const Tensor old = Must(client.CreateTensor(Bytes(4096)));
  Stamp(old, 3);
  const uint64_t old_id = daemon_.Buffers().buffers(0).id();
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(4096))}));
  Subscriber subscriber = Must(Connect().Subscribe("s"));
  PublishStamped(publisher, 1);
  const Frame held = Must(subscriber.Receive(kPatience));

  daemon_.Kill();
  ASSERT_TRUE(Eventually([&] { return publisher.orphaned() && subscriber.orphaned(); }));
  for (uint64_t stamp = 2; stamp < 1000; ++stamp) {
    PublishStamped(publisher, stamp);
    ASSERT_EQ(StampOf(Must(subscriber.Receive(kPatience))), stamp);
  }
  EXPECT_EQ(StampOf(held), 1);
  EXPECT_ERROR(subscriber.Receive(absl::InfiniteDuration()), kAborted, "orphaned");

  daemon_.Start();
  const Tensor fresh = Must(client.CreateTensor(Bytes(4096)));
  EXPECT_GT(daemon_.Buffers().buffers(0).id(), old_id);
  EXPECT_ERROR(old.Share(), kUnavailable, "restarted");
  EXPECT_EQ(StampOf(old), 3);
  EXPECT_TRUE(Eventually([&] { return !publisher.orphaned() && !subscriber.orphaned(); }));
}

TB_ROLE(WaitForSignal) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(8)));
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &term, nullptr);
  Say("ready");
  Listen();
  EXPECT_EQ(sigwaitinfo(&term, nullptr), SIGTERM);
}

TEST_F(LifecycleTest, SignalsGoToTheProgramsOwnThreads) {
  Process client = Spawn("WaitForSignal");
  ASSERT_EQ(client.ReadLine(), "ready");
  client.Signal(SIGTERM);
  client.CloseInput();
  EXPECT_EQ(client.Wait(), 0);
}

std::optional<Tensor> destroyed_last;
std::optional<Client> global_client;
std::optional<Tensor> destroyed_first;

TB_ROLE(ExitWithGlobals) {
  global_client = Must(Client::Connect({.timeout = absl::Hours(1)}));
  (args[0] == "first" ? destroyed_first : destroyed_last) =
      Must(global_client->CreateTensor(Bytes(8)));
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    if (kSanitized && std::set{SIGSEGV, SIGBUS, SIGFPE, SIGABRT}.contains(signal)) continue;
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << signal;
  }
  Say("ready");
  Listen();
}

TEST_F(LifecycleTest, GlobalsExitCleanlyWithTheDaemonAliveStoppedOrGone) {
  for (const int signal : {0, SIGSTOP, SIGKILL}) {
    std::array clients = {Spawn("ExitWithGlobals", {"first"}), Spawn("ExitWithGlobals", {"last"})};
    for (Process& client : clients) ASSERT_EQ(client.ReadLine(), "ready");
    daemon_.process().Signal(signal);
    for (Process& client : clients) {
      client.CloseInput();
      EXPECT_EQ(client.Wait(), 0) << "after signal " << signal;
    }
    daemon_.process().Signal(SIGCONT);
  }
  daemon_.Kill();
}

}  // namespace
}  // namespace tensorbroker::test
