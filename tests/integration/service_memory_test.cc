// What a service's messages cost, who pays, and who can see them.

#include <fcntl.h>

#include <deque>
#include <future>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/integration/service_fixture.h"
#include "tests/support/raw_client.h"

namespace tensorbroker::test {

namespace {

constexpr uid_t kWorkerUser = 61001;
constexpr uid_t kOutsider = 61004;

using ServiceMemoryTest = ServiceFixture;

TEST_F(ServiceMemoryTest, ALargeMessageCostsAboutItsSizeAndThatGoesBack) {
  const Process worker = StartWorker();
  Caller caller = NewCaller(1);
  EXPECT_LT(daemon_.Stats().bytes(), 512 << 10);
  EXPECT_EQ(CallStamped(caller, 1, 6'000'000), 2);
  EXPECT_LT(daemon_.Stats().bytes(), 2 * 6'000'000 * 9 / 8);
  SendStamped(caller, 2, {.timeout = kPatience}, 9'000'000);  // Nobody waits for this one.
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().bytes() < 512 << 10; }));
}

TEST_F(ServiceMemoryTest, MessagesCanChangeTheirSizeWithoutEnd) {
  const Process worker = StartWorker();
  Caller caller = NewCaller(1);
  for (int64_t step = 0; step < 1500; ++step)
    ASSERT_EQ(CallStamped(caller, step, 8 + step * 704), step + 1);
  EXPECT_LT(daemon_.Stats().bytes(), 40 << 20);
}

TEST_F(ServiceMemoryTest, APairThatNeverTalksCostsNothing) {
  std::vector<Server> servers;
  std::vector<Caller> callers;
  const Client client = Connect();
  servers.push_back(Must(client.Serve("model")));
  while (callers.size() < 32) callers.push_back(Must(client.CreateCaller("model")));
  const uint64_t with_one_worker = daemon_.Stats().bytes();
  while (servers.size() < 32) servers.push_back(Must(client.Serve("model")));
  ASSERT_TRUE(Eventually([&] { return callers.back().worker_count() == 32; }));
  EXPECT_EQ(daemon_.Stats().bytes(), with_one_worker);
}

TEST_F(ServiceMemoryTest, AStuckWorkerPinsOnlyWhatItHasBegun) {
  Process stuck = StartWorker({"keep"});
  Caller caller = NewCaller(1);
  PendingReply begun = SendStamped(caller, 1, {.timeout = kPatience}, 4 << 20);
  ASSERT_EQ(stuck.ReadLine(), "1");
  stuck.Stop();
  begun.Cancel();
  for (int index = 0; index < 8; ++index)
    SendStamped(caller, 2, {.timeout = absl::Milliseconds(200)}, 4 << 20);
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().bytes() >> 20 == 4; }));
  stuck.Kill();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().bytes() >> 20 == 0; }));
}

TEST_F(ServiceMemoryTest, AMessageThatIsSharedNeverChanges) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  for (const int64_t bytes : {int64_t{64}, kLarge}) {
    PendingReply call = SendStamped(caller, 1, {.timeout = kPatience}, bytes);
    Request request = Must(server.Receive(kPatience));
    Must(request.frame().Bind("request"));
    Answer(std::move(request));
    Must(Must(call.Get()).Bind("reply"));
    for (int index = 0; index < 10; ++index) {
      call = SendStamped(caller, 7, {.timeout = kPatience}, bytes);
      Answer(Must(server.Receive(kPatience)));
      ASSERT_EQ(StampOf(Must(call.Get())), 8);
    }
    EXPECT_EQ(StampOf(Must(Connect().OpenSet("request"))), 1);
    EXPECT_EQ(StampOf(Must(Connect().OpenSet("reply"))), 2);
  }
}

TEST_F(ServiceMemoryTest, AReplyIsNotReusedWhileItsWorkerHasAViewOfIt) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1);
  Request request = Must(server.Receive(kPatience));
  Loan loan = Must(request.Acquire(BytesLayout(64)));
  Stamp(loan, 5);
  const TensorSet view(loan.storage());
  ASSERT_OK(request.Reply(std::move(loan)));
  Must(call.Get());
  for (int index = 0; index < 10; ++index) {
    call = SendStamped(caller, 7);
    Answer(Must(server.Receive(kPatience)));
    Must(call.Get());
  }
  EXPECT_EQ(StampOf(view), 5);
}

TEST_F(ServiceMemoryTest, OneThreadsWaitForMemoryHoldsUpNoOther) {
  const Process worker = StartWorker();
  Caller caller = NewCaller(1);
  CallStamped(caller, 0);
  daemon_.process().Stop();
  auto growing = std::async(
      std::launch::async, [&] { return caller.Acquire(BytesLayout(1 << 20), kPatience).status(); });
  ASSERT_EQ(growing.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  EXPECT_EQ(CallStamped(caller, 1), 2);
  EXPECT_ERROR(caller.Acquire(BytesLayout(9 << 20), absl::Milliseconds(10)), kDeadlineExceeded,
               "memory");
  daemon_.process().Signal(SIGCONT);
  EXPECT_OK(growing.get());
}

TEST_F(ServiceMemoryTest, SeveralWorkersCanKeepAnyNumberOfSmallRequests) {
  std::array servers = {NewServer(), NewServer(), NewServer(), NewServer(), NewServer()};
  Caller caller = NewCaller(servers.size());
  std::vector<Frame> kept;
  for (uint64_t stamp = 0; stamp < 600; ++stamp) {
    PendingReply call = SendStamped(caller, stamp);
    Request request = Must(servers[stamp % servers.size()].Receive(kPatience));
    kept.push_back(request.frame());
    Answer(std::move(request));
    ASSERT_OK(call.Get());
  }
  for (uint64_t stamp = 0; stamp < kept.size(); ++stamp) ASSERT_EQ(StampOf(kept[stamp]), stamp);
}

TEST_F(ServiceMemoryTest, BurstsOfSmallRepliesLeaveRoomForAllTheLargeOnes) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  for (int64_t bytes = 128; bytes <= 64 << 10; bytes *= 2) {
    std::vector<PendingReply> calls;
    while (calls.size() < 256)
      calls.push_back(SendStamped(caller, 1, {.timeout = kPatience}, bytes));
    for (Request& request : Must(server.ReceiveBatch(256, kPatience))) Answer(std::move(request));
    for (PendingReply& call : calls) ASSERT_OK(call.Get());
  }
  const auto call_large = [&] {
    PendingReply call = SendStamped(caller, 1, {.timeout = kPatience}, 68 << 10);
    Answer(Must(server.Receive(kPatience)));
    return call.Get();
  };
  std::vector<Frame> kept;
  while (kept.size() < 1024) kept.push_back(Must(call_large()));
  EXPECT_ERROR(call_large(), kResourceExhausted, "1024 large replies");
}

TEST_F(ServiceMemoryTest, AWorkerHasOneSeatForTheFramesOfAllItsCallers) {
  const Client client = Connect();
  Publisher camera = Must(client.CreateStream("camera", {.layout = LayoutOf(Bytes(1 << 20))}));
  Subscriber frames = Must(client.Subscribe("camera"));
  PublishStamped(camera, 7);
  const Frame frame = Must(frames.Receive(kPatience));
  Server server = NewServer();
  std::vector<Caller> callers;
  std::vector<uint32_t> slots;
  while (callers.size() < 8) {
    PendingReply call = Must(callers.emplace_back(NewCaller(1)).Forward(frame));
    Answer(Must(server.Receive(kPatience)));
    EXPECT_EQ(StampOf(Must(call.Get())), 8);
    slots.push_back(daemon_.Streams().streams(0).slots());
  }
  EXPECT_LE(slots.back(), slots.front());
}

class SmallBudgetServiceTest : public ServiceFixture {
 protected:
  SmallBudgetServiceTest() : ServiceFixture({.config = "budget_mib: 64"}) {}
};

TEST_F(SmallBudgetServiceTest, ACallerWaitsForItsOwnRequestsRatherThanUseUpItsBudget) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  auto worker = std::async(std::launch::async, [&] {
    for (int index = 0; index < 100; ++index)
      Must(Must(server.Receive(kPatience)).Fail(absl::NotFoundError("seen")));
  });
  std::vector<PendingReply> calls;
  calls.reserve(100);
  for (int index = 0; index < 100; ++index)
    calls.push_back(SendStamped(caller, 1, {.timeout = kPatience}, 4 << 20));
  for (PendingReply& call : calls) EXPECT_ERROR(call.Get(), kNotFound, "seen");
  worker.get();
  // Idle memory makes way for a request that needs most of the budget.
  EXPECT_OK(caller.Acquire(BytesLayout(56 << 20), kPatience));
}

TEST_F(SmallBudgetServiceTest, SeveralCallersOfOneUserShareItsBudget) {
  const Process worker = StartWorker();
  std::vector<std::future<void>> callers;
  while (callers.size() < 5) {
    callers.push_back(std::async(std::launch::async, [] {
      Caller caller = NewCaller(1);
      std::deque<PendingReply> calls;
      for (int index = 0; index < 100; ++index) {
        calls.push_back(SendStamped(caller, 1, {.timeout = kPatience}, 512 << 10));
        for (; !calls.empty() && calls.front().ready(); calls.pop_front())
          Must(calls.front().Get());
      }
      for (PendingReply& call : calls) Must(call.Get());
    }));
  }
  for (std::future<void>& caller : callers) EXPECT_NO_THROW(caller.get());
}

TEST_F(SmallBudgetServiceTest, AWorkerGoesOnWhenACallersRepliesHaveTheWholeBudget) {
  const Process worker = StartWorker();
  Caller caller = NewCaller(1);
  std::vector<absl::StatusOr<Frame>> kept;
  while (kept.empty() || kept.back().ok())
    kept.push_back(SendStamped(caller, 1, {.timeout = kPatience}, 8 << 20).Get());
  EXPECT_ERROR(kept.back(), kResourceExhausted, "no memory for its reply");
  kept.clear();
  EXPECT_EQ(CallStamped(caller, 1, 8 << 20), 2);
}

TB_ROLE(CallOnce) {
  Caller caller = Must(Connect().CreateCaller("model"));
  Say(absl::StrCat(CallStamped(caller, 1, 1 << 20)));
  const Loan held = Must(caller.Acquire(BytesLayout(1 << 20)));
  Listen();
}

// Tries every object near those that it may have.
TB_ROLE(Eavesdrop) {
  EXPECT_ERROR(Connect().Serve("model"), kPermissionDenied, "serve");
  RawClient raw;
  v1::OpenChannelRequest open;
  open.set_hold(1);
  open.set_name("model");
  open.set_service(Must(raw.Call(&BrokerStub::OpenChannel, open)).service());
  if (open.service() == 0) return Say("no service");
  open.set_hold(2);
  const v1::ServiceTable table = Must(raw.Call(&BrokerStub::OpenChannel, open));
  for (uint64_t id = table.board() - 8; id < table.version(); ++id) {
    const bool own = id == table.channels(0).board() || id == table.channels(0).bell();
    EXPECT_FALSE(raw.Fetch(1, id).ok());
    const auto fd = raw.Fetch(2, id);
    EXPECT_EQ(fd.ok(), own || id == table.board()) << id;
    if (id == table.board()) {
      EXPECT_EQ(fcntl(fd->get(), F_GETFL) & O_ACCMODE, O_RDONLY);
    }
    v1::UpdateServiceRequest update;
    update.set_hold(2);
    update.set_channel(id);
    update.add_drop(id);
    EXPECT_EQ(raw.Call(&BrokerStub::UpdateService, update).ok(), id == table.channels(0).id());
  }
  Say("saw nothing");
}

TEST_F(ServiceMemoryTest, NoCallerReadsAnothersTrafficAndEachPaysForItsOwn) {
  SKIP_UNLESS_ROOT();
  const Process worker = StartWorker({}, {.uid = kWorkerUser});
  Process caller = Spawn("CallOnce", {}, {.uid = kFriend});
  EXPECT_EQ(caller.ReadLine(), "2");
  const v1::Stats stats = daemon_.Stats();
  for (const v1::Usage& usage : stats.by_user())
    EXPECT_EQ(usage.bytes() >= 1 << 20, usage.of() == absl::StrCat(kFriend)) << usage.of();
  for (const uid_t uid : {kOtherFriend, kOutsider}) {
    Process spy = Spawn("Eavesdrop", {}, {.uid = uid});
    EXPECT_EQ(spy.ReadLine(), uid == kOutsider ? "no service" : "saw nothing");
    EXPECT_EQ(spy.Wait(), 0);
  }
}

TB_ROLE(ForwardAPrivateFrame) {
  Publisher camera = Must(Connect().CreateStream("private", {.layout = LayoutOf(Bytes(1 << 20))}));
  Subscriber frames = Must(Connect().Subscribe("private"));
  PublishStamped(camera, 1);
  Caller caller = Must(Connect().CreateCaller("model"));
  EXPECT_ERROR(Must(caller.Forward(Must(frames.Receive(kPatience)), {.timeout = kPatience})).Get(),
               kPermissionDenied, "private");
  EXPECT_EQ(CallStamped(caller, 1), 2);
}

TEST_F(ServiceMemoryTest, AWorkerNeedsTheRightToReadAFrameThatIsForwardedToIt) {
  SKIP_UNLESS_ROOT();
  const Process worker = StartWorker({}, {.uid = kWorkerUser});
  EXPECT_EQ(Spawn("ForwardAPrivateFrame", {}, {.uid = kFriend}).Wait(), 0);
}

// Asks of its own channel what a worker asks before it reads a forwarded frame.
TB_ROLE(NameAStream) {
  RawClient raw;
  v1::OpenChannelRequest open;
  open.set_hold(1);
  open.set_name("model");
  open.set_service(Must(raw.Call(&BrokerStub::OpenChannel, open)).service());
  open.set_hold(2);
  Must(raw.Call(&BrokerStub::OpenChannel, open));
  v1::UpdateServiceRequest update;
  update.set_hold(2);
  update.set_forwards(std::stoull(args[0]));
  Say(absl::StatusCodeToString(raw.Call(&BrokerStub::UpdateService, update).status().code()));
}

TEST_F(ServiceMemoryTest, ACallerCannotHaveAWorkerReadAStreamThatItMayNotReadItself) {
  SKIP_UNLESS_ROOT();
  const Process worker = StartWorker();
  const Publisher camera = Must(Connect().CreateStream(
      "camera", {.layout = LayoutOf(Bytes(64)), .permissions = {.readers = {.users = {kFriend}}}}));
  const Args id = {absl::StrCat(camera.stream_id())};
  EXPECT_EQ(Spawn("NameAStream", id, {.uid = kFriend}).ReadLine(), "OK");
  EXPECT_EQ(Spawn("NameAStream", id, {.uid = kOtherFriend}).ReadLine(), "NOT_FOUND");
}

class PoorCallerTest : public ServiceFixture {
 protected:
  PoorCallerTest()
      : ServiceFixture({.config = R"(user { name: "61002" limits { budget_mib: 6 } })"}) {}
};

TB_ROLE(CallBeyondTheBudget) {
  Caller caller = Must(Connect().CreateCaller("model"));
  EXPECT_ERROR(SendStamped(caller, 1, {.timeout = kPatience}, 4 << 20).Get(), kResourceExhausted,
               "no memory for its reply");
  EXPECT_EQ(CallStamped(caller, 1), 2);
}

TEST_F(PoorCallerTest, ItsCallFailsAndTheWorkerGoesOn) {
  SKIP_UNLESS_ROOT();
  const Process worker = StartWorker({}, {.uid = kWorkerUser});
  EXPECT_EQ(Spawn("CallBeyondTheBudget", {}, {.uid = kFriend}).Wait(), 0);
}

}  // namespace

}  // namespace tensorbroker::test
