// Services whose workers, callers or daemon go.

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/integration/service_fixture.h"

namespace tensorbroker::test {

namespace {

using ServiceCrashTest = ServiceFixture;

TEST_F(ServiceCrashTest, OnlyWhatADeadWorkerHadBegunFailsOrIsRetried) {
  Process doomed = StartWorker({"keep"});
  Caller caller = NewCaller(1);
  PendingReply once = SendStamped(caller, 1);
  PendingReply again =
      SendStamped(caller, 2, {.timeout = kPatience, .retries = 1, .user_data = "note"});
  EXPECT_EQ(doomed.ReadLine(), "1");
  EXPECT_EQ(doomed.ReadLine(), "2");
  doomed.Stop();
  PendingReply not_begun = SendStamped(caller, 3);
  Loan unsent = Must(caller.Acquire(BytesLayout(64)));
  Stamp(unsent, 4);
  doomed.Kill();
  EXPECT_ERROR(once.Get(), kUnavailable, "has gone");
  EXPECT_FALSE(again.Wait(absl::Milliseconds(20)));

  const Process next = StartWorker();
  const Frame reply = Must(again.Get());
  EXPECT_EQ(StampOf(reply), 3);
  EXPECT_EQ(reply.user_data(), "note");
  EXPECT_EQ(StampOf(Must(not_begun.Get())), 4);
  EXPECT_EQ(StampOf(Must(caller.Call(std::move(unsent), {.timeout = kPatience}))), 5);
}

TEST_F(ServiceCrashTest, ABatchThatWasStillGatheringHadNotBegun) {
  Process doomed = StartWorker({"gather"});
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1);
  EXPECT_FALSE(call.Wait(absl::Milliseconds(100)));
  doomed.Kill();
  const Process next = StartWorker();
  EXPECT_EQ(StampOf(Must(call.Get())), 2);
}

TEST_F(ServiceCrashTest, AWorkerThatClosesAnswersWhatItHasAndLeavesTheRest) {
  std::optional<Server> leaving = NewServer();
  Caller caller = NewCaller(1);
  PendingReply last = SendStamped(caller, 1);
  PendingReply left = SendStamped(caller, 2);
  Request request = Must(leaving->Receive(kPatience));
  leaving.reset();
  ASSERT_TRUE(Eventually([&] { return caller.worker_count() == 0; }));
  const Process worker = StartWorker();
  EXPECT_EQ(StampOf(Must(left.Get())), 3);
  Answer(std::move(request));
  EXPECT_EQ(StampOf(Must(last.Get())), 2);
}

TB_ROLE(SendThree) {
  Caller caller = Must(Connect().CreateCaller("model"));
  for (uint64_t stamp = 1; stamp <= 3; ++stamp)
    SendStamped(caller, stamp, {.timeout = kPatience}, 1 << 20);
  Say("sent");
  Listen();
}

TEST_F(ServiceCrashTest, ADeadCallersRequestsAreNotStartedAndCostTheWorkerNoError) {
  Server server = NewServer();
  const uint64_t idle_bytes = daemon_.Stats().bytes();
  Process caller = Spawn("SendThree");
  ASSERT_EQ(caller.ReadLine(), "sent");
  Request request = Must(server.Receive(kPatience));
  caller.Kill();
  ASSERT_TRUE(Eventually([&] { return !request.wanted(); }));
  EXPECT_ERROR(server.Receive(kAtOnce), kDeadlineExceeded, "");
  EXPECT_EQ(StampOf(request.frame()), 1);
  Answer(std::move(request));
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().bytes() == idle_bytes; }));
}

TEST_F(ServiceCrashTest, CallsGoOnWithNoDaemonAndNewPeersJoinAfterItsRestart) {
  Process worker = StartWorker();
  Caller caller = NewCaller(1);
  const Frame kept = Must(SendStamped(caller, 0).Get());
  daemon_.Kill();
  absl::SleepFor(absl::Milliseconds(1500));  // Silence alone must not end a channel.
  EXPECT_EQ(CallStamped(caller, 1), 2);
  daemon_.Start();
  Caller newcomer = NewCaller(1);
  EXPECT_EQ(CallStamped(newcomer, 2), 3);
  EXPECT_EQ(CallStamped(caller, 3, 1 << 16), 4);
  EXPECT_EQ(StampOf(kept), 1);
  worker.Kill();
  EXPECT_TRUE(Eventually([&] { return caller.worker_count() == 0; }));
}

TEST_F(ServiceCrashTest, WithNoDaemonEachEndStillSeesTheOtherDie) {
  Process doomed = StartWorker({"keep"});
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1);
  ASSERT_EQ(doomed.ReadLine(), "1");
  doomed.Stop();
  Server server = NewServer();
  Process other_caller = Spawn("SendThree");
  const Request request = Must(server.Receive(kPatience));
  daemon_.Kill();
  EXPECT_FALSE(call.Wait(absl::Milliseconds(300)));
  EXPECT_TRUE(request.wanted());
  doomed.Kill();
  other_caller.Kill();
  EXPECT_ERROR(call.Get(), kUnavailable, "has gone");
  EXPECT_TRUE(Eventually([&] { return !request.wanted(); }));
}

TEST_F(ServiceCrashTest, RequestsThatWaitOutlastALostDaemon) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  PendingReply warm = SendStamped(caller, 0);
  Answer(Must(server.Receive(kPatience)));
  Must(warm.Get());
  PendingReply begun = SendStamped(caller, 1);
  Request request = Must(server.Receive(kPatience));
  std::vector<PendingReply> calls;
  calls.reserve(300);
  for (uint64_t stamp = 0; stamp < 300; ++stamp)
    calls.push_back(SendStamped(caller, stamp, {.timeout = kPatience}, stamp < 4 ? kLarge : 512));
  daemon_.Kill();
  daemon_.Start();
  for (size_t index = 0; index < calls.size(); ++index) Answer(Must(server.Receive(kPatience)));
  for (uint64_t stamp = 0; stamp < calls.size(); ++stamp)
    ASSERT_EQ(StampOf(Must(calls[stamp].Get())), stamp + 1);
  Answer(std::move(request));
  EXPECT_EQ(StampOf(Must(begun.Get())), 2);
}

TEST_F(ServiceCrashTest, AFirstRequestWaitsForHealingSinceItsReplyNeedsMemory) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1);
  daemon_.Kill();
  EXPECT_FALSE(server.Receive(absl::Milliseconds(200)).ok());
  daemon_.Start();
  Answer(Must(server.Receive(kPatience)));
  EXPECT_EQ(StampOf(Must(call.Get())), 2);
}

TEST_F(ServiceCrashTest, AReplyWhoseMemoryWasLostWithTheDaemonCostsOneRetry) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  PendingReply once = SendStamped(caller, 1);
  PendingReply retried = SendStamped(caller, 2, {.timeout = kPatience, .retries = 1});
  std::vector<Request> begun = Must(server.ReceiveBatch(2, kPatience));
  daemon_.Kill();
  daemon_.Start();
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().holds() >= 3; }));  // Both have healed.
  for (Request& request : begun) Answer(std::move(request));
  EXPECT_ERROR(once.Get(), kUnavailable, "allow retries");
  Answer(Must(server.Receive(kPatience)));
  EXPECT_EQ(StampOf(Must(retried.Get())), 3);
}

class StoredServiceTest : public ServiceFixture {
 protected:
  StoredServiceTest() : ServiceFixture({.store_size = 256}) {}
};

TEST_F(StoredServiceTest, ARestartChangesNothing) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1, {.timeout = kPatience}, kLarge);
  Request request = Must(server.Receive(kPatience));
  daemon_.Kill();
  daemon_.Start();
  Answer(std::move(request));
  EXPECT_EQ(StampOf(Must(call.Get())), 2);
  const Process newcomer = StartWorker();
  EXPECT_EQ(CallStamped(caller, 2, 1 << 20), 3);
  EXPECT_TRUE(Eventually([&] { return caller.worker_count() == 2; }));
}

constexpr uid_t kServiceOwner = 61001;

TB_ROLE(ServeBesideAFriend) {
  const Permissions shared = {.writers = {.users = {kFriend}}};
  const Server server = Must(Connect().Serve(
      "model", {.permissions = getuid() == kServiceOwner ? shared : Permissions()}));
  Say("serving");
  Listen();
}

TEST_F(ServiceCrashTest, WorkersOfSeveralUsersHealInAnyOrder) {
  SKIP_UNLESS_ROOT();
  std::vector<Process> workers;
  for (const uid_t uid : {kServiceOwner, kFriend}) {
    workers.push_back(Spawn("ServeBesideAFriend", {}, {.uid = uid}));
    ASSERT_EQ(workers.back().ReadLine(), "serving");
  }
  for (Process& last : workers) {
    last.Stop();
    daemon_.Kill();
    daemon_.Start();
    Caller caller = NewCaller(1);
    last.Signal(SIGCONT);
    EXPECT_TRUE(Eventually([&] { return caller.worker_count() == 2; }));
  }
}

TEST_F(ServiceCrashTest, ANewOwnerGetsANewChannel) {
  SKIP_UNLESS_ROOT();
  Process first = StartWorker({}, {.uid = kServiceOwner});
  Caller caller = NewCaller(1);
  const uint64_t channel = Must(SendStamped(caller, 1).Get()).id().stream;
  first.Stop();
  PendingReply waiting = SendStamped(caller, 2);
  first.Kill();
  ASSERT_TRUE(Eventually([&] { return caller.worker_count() == 0; }));
  const Process second = StartWorker({}, {.uid = kOtherFriend});
  const Frame reply = Must(waiting.Get());
  EXPECT_EQ(StampOf(reply), 3);
  EXPECT_NE(reply.id().stream, channel);
}

}  // namespace

}  // namespace tensorbroker::test
