// Request and reply.

#include <future>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

namespace {

Layout BytesLayout(int64_t count) { return Must(Layout::Create(LayoutOf(Bytes(count)))); }

PendingReply SendStamped(Caller& caller, uint64_t stamp,
                         CallOptions options = {.timeout = kPatience}, int64_t bytes = 64) {
  Loan loan = Must(caller.Acquire(BytesLayout(bytes), kPatience));
  Stamp(loan, stamp);
  return Must(caller.Send(std::move(loan), options));
}

// The reply has the request's size, and its stamp plus 1.
void Answer(Request request) {
  Loan loan = Must(request.Acquire(request.frame().layout()));
  Stamp(loan, StampOf(request.frame()) + 1);
  Must(request.Reply(std::move(loan), std::string(request.frame().user_data())));
}

constexpr uid_t kWorker = 61001;
constexpr uid_t kFriend = 61002;
constexpr uid_t kOtherFriend = 61003;
constexpr uid_t kOutsider = 61004;

// With an argument, it says each request's stamp and keeps it unanswered.
TB_ROLE(Work) {
  Server server = Must(
      Connect().Serve("model", {.permissions = {.readers = {.users = {kFriend, kOtherFriend}}}}));
  Say("serving");
  for (std::vector<Request> kept;;) {
    Request request = Must(server.Receive(absl::InfiniteDuration()));
    if (args.empty()) {
      Answer(std::move(request));
    } else {
      Say(absl::StrCat(StampOf(request.frame())));
      kept.push_back(std::move(request));
    }
  }
}

class ServiceTest : public StreamFixture {
 protected:
  static Caller NewCaller(size_t workers) {
    Caller caller = Must(Connect().CreateCaller("model"));
    EXPECT_TRUE(Eventually([&] { return caller.worker_count() == workers; }));
    return caller;
  }
  static Process StartWorker(const Args& args = {}, const SpawnOptions& options = {}) {
    Process worker = Spawn("Work", args, options);
    EXPECT_EQ(worker.ReadLine(), "serving");
    return worker;
  }
};

TEST_F(ServiceTest, NeitherTheRequestNorTheReplyIsCopied) {
  Server server = Must(Connect().Serve("model"));
  Caller caller = NewCaller(1);
  Loan question = Must(caller.Acquire(BytesLayout(1 << 20)));
  const uint64_t question_id = Must(question.shared_buffer()).id();
  const int64_t before = MonotonicNanos();
  PendingReply pending =
      Must(caller.Send(std::move(question), {.timeout = kPatience, .user_data = "why"}));
  EXPECT_FALSE(pending.Wait(kAtOnce));
  EXPECT_TRUE(IsReadable(server.fd()));

  Request request = Must(server.Receive(kPatience));
  EXPECT_EQ(Must(request.frame().shared_buffer()).id(), question_id);
  EXPECT_EQ(request.frame().user_data(), "why");
  EXPECT_GE(request.deadline_ns(), before + absl::ToInt64Nanoseconds(kPatience));
  Loan answer = Must(request.Acquire(BytesLayout(5000)));
  const uint64_t answer_id = Must(answer.shared_buffer()).id();
  // The wake-up of the caller's admission may be late, and worker_count reads it.
  EXPECT_TRUE(Eventually([&] { return caller.worker_count() == 1 && !IsReadable(caller.fd()); }));
  ASSERT_OK(request.Reply(std::move(answer), "because"));
  EXPECT_ERROR(request.Fail(absl::InternalError("")), kFailedPrecondition, "answered");
  EXPECT_TRUE(IsReadable(caller.fd()));

  const Frame reply = Must(pending.Get());
  EXPECT_EQ(Must(reply.shared_buffer()).id(), answer_id);
  EXPECT_EQ(reply.user_data(), "because");
  EXPECT_ERROR(pending.Get(), kFailedPrecondition, "already");
  EXPECT_TRUE(Must(Connect().ListStreams()).empty());
}

TEST_F(ServiceTest, RepliesFindTheirCallsInAnyOrderAndErrorsCross) {
  Server server = Must(Connect().Serve("model"));
  Caller caller = NewCaller(1);
  std::vector<PendingReply> calls;
  std::vector<Request> requests;
  for (uint64_t stamp = 0; stamp < 4; ++stamp) {
    calls.push_back(SendStamped(caller, stamp));
    requests.push_back(Must(server.Receive(kPatience)));
  }
  EXPECT_ERROR(caller.Acquire(BytesLayout(8), kAtOnce), kResourceExhausted, "max_outstanding");
  requests.pop_back();
  Answer(std::move(requests[2]));
  ASSERT_OK(requests[0].Fail(absl::NotFoundError("no \x1b model" + std::string(300, '.'))));
  Answer(std::move(requests[1]));
  EXPECT_ERROR(calls[0].Get(), kNotFound, "no \\x1b model...");
  EXPECT_EQ(StampOf(Must(calls[1].Get())), 2);
  EXPECT_TRUE(calls[2].ready());
  EXPECT_EQ(StampOf(Must(calls[2].Get())), 3);
  EXPECT_ERROR(calls[3].Get(), kCancelled, "unanswered");
}

TEST_F(ServiceTest, ARequestGoesToTheWorkerWithTheFewestOutstanding) {
  Server slow = Must(Connect().Serve("model"));
  Caller caller = NewCaller(1);
  const PendingReply stuck = SendStamped(caller, 0);
  const Process quick = StartWorker();
  ASSERT_TRUE(Eventually([&] { return caller.worker_count() == 2; }));
  for (uint64_t stamp = 1; stamp < 50; ++stamp) {
    ASSERT_EQ(
        StampOf(Must(SendStamped(caller, stamp, {.timeout = kPatience}, 8 << stamp % 12).Get())),
        stamp + 1);
  }
  EXPECT_EQ(StampOf(Must(slow.Receive(kAtOnce)).frame()), 0);
  EXPECT_ERROR(slow.Receive(kAtOnce), kDeadlineExceeded, "no new request");
}

TEST_F(ServiceTest, ADeadWorkersRequestsFailOrGoToAnother) {
  Process doomed = StartWorker({"keep"});
  Caller caller = NewCaller(1);
  PendingReply once = SendStamped(caller, 1);
  PendingReply again =
      SendStamped(caller, 2, {.timeout = kPatience, .retries = 1, .user_data = "note"});
  Loan unsent = Must(caller.Acquire(BytesLayout(64)));
  Stamp(unsent, 3);
  EXPECT_EQ(doomed.ReadLine(), "1");
  doomed.Kill();
  EXPECT_ERROR(once.Get(), kUnavailable, "has gone");
  EXPECT_FALSE(again.Wait(absl::Milliseconds(20)));

  const Process next = StartWorker();
  const Frame reply = Must(again.Get());
  EXPECT_EQ(StampOf(reply), 3);
  EXPECT_EQ(reply.user_data(), "note");
  EXPECT_EQ(StampOf(Must(caller.Call(std::move(unsent), {.timeout = kPatience, .retries = 1}))), 4);
}

TEST_F(ServiceTest, ALateRequestIsSkippedAndItsPlaceComesBack) {
  EXPECT_ERROR(NewCaller(0).Acquire(BytesLayout(8), absl::Milliseconds(20)), kUnavailable,
               "no worker");
  Server server = Must(Connect().Serve("model", {.max_outstanding = 1}));
  Caller caller = NewCaller(1);
  EXPECT_ERROR(SendStamped(caller, 1, {.timeout = absl::Milliseconds(10)}).Get(), kDeadlineExceeded,
               "not replied");
  EXPECT_ERROR(server.Receive(kAtOnce), kDeadlineExceeded, "");
  PendingReply next = SendStamped(caller, 2);
  Answer(Must(server.Receive(kPatience)));
  EXPECT_EQ(StampOf(Must(next.Get())), 3);
}

TEST_F(ServiceTest, ThreadsShareACallerAndItsStreamsGoWithIt) {
  const Process first = StartWorker();
  const Process second = StartWorker();
  std::optional<Caller> caller = NewCaller(2);
  std::vector<std::future<void>> threads;
  threads.reserve(12);
  for (uint64_t thread = 0; thread < 12; ++thread) {
    threads.push_back(std::async(std::launch::async, [&caller, thread] {
      for (uint64_t stamp = thread << 20; stamp < (thread << 20) + 200; ++stamp) {
        ASSERT_EQ(StampOf(Must(SendStamped(*caller, stamp).Get())), stamp + 1);
      }
    }));
  }
  for (auto& thread : threads) thread.get();
  caller.reset();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 2; }));
}

TEST_F(ServiceTest, CallsGoOnWithNoDaemonAndNewPeersJoinAfterItsRestart) {
  Process worker = StartWorker();
  Caller caller = NewCaller(1);
  Must(SendStamped(caller, 0).Get());
  daemon_.Kill();
  absl::SleepFor(absl::Milliseconds(1500));  // Silence alone must not end a pair.
  EXPECT_EQ(StampOf(Must(SendStamped(caller, 1).Get())), 2);
  daemon_.Start();
  Caller newcomer = NewCaller(1);
  EXPECT_EQ(StampOf(Must(SendStamped(newcomer, 2).Get())), 3);
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 5; }));
  EXPECT_EQ(StampOf(Must(SendStamped(caller, 3, {.timeout = kPatience}, 1 << 16).Get())), 4);
  worker.Kill();
  EXPECT_TRUE(Eventually([&] { return caller.worker_count() == 0; }));
}

TEST_F(ServiceTest, AnErrorCrossesThoughEveryLoanIsOut) {
  Server server = Must(Connect().Serve("model", {.max_outstanding = 1}));
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1);
  Request request = Must(server.Receive(kPatience));
  const Loan loan = Must(request.Acquire(BytesLayout(8)));
  EXPECT_ERROR(request.Acquire(BytesLayout(8)), kResourceExhausted, "max_outstanding");
  ASSERT_OK(request.Fail(absl::InternalError("it broke")));
  EXPECT_ERROR(call.Get(), kInternal, "it broke");
}

TEST_F(ServiceTest, AWorkerThatIsFinishingItsLastRequestGetsNoMore) {
  std::optional<Server> leaving = Must(Connect().Serve("model"));
  Caller caller = NewCaller(1);
  PendingReply last = SendStamped(caller, 1);
  Request request = Must(leaving->Receive(kPatience));
  leaving.reset();
  const Process worker = StartWorker();
  ASSERT_TRUE(Eventually([&] { return caller.worker_count() == 2; }));
  std::vector<PendingReply> calls;
  calls.reserve(4);
  for (uint64_t stamp = 0; stamp < 4; ++stamp) calls.push_back(SendStamped(caller, stamp));
  for (uint64_t stamp = 0; stamp < 4; ++stamp)
    EXPECT_EQ(StampOf(Must(calls[stamp].Get())), stamp + 1);
  Answer(std::move(request));
  EXPECT_EQ(StampOf(Must(last.Get())), 2);
}

TEST_F(ServiceTest, OneThreadsWaitForALargerPoolHoldsUpNoOther) {
  const Process worker = StartWorker();
  Caller caller = NewCaller(1);
  Must(SendStamped(caller, 0).Get());
  daemon_.process().Stop();
  auto growing =
      std::async(std::launch::async, [&] { return caller.Acquire(BytesLayout(1 << 20)).status(); });
  ASSERT_EQ(growing.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  EXPECT_EQ(StampOf(Must(SendStamped(caller, 1).Get())), 2);
  daemon_.process().Signal(SIGCONT);
  EXPECT_OK(growing.get());
}

TEST_F(ServiceTest, AServiceHasAtMost256Workers) {
  const Client first = Connect();
  const Client second = Connect();
  std::vector<Server> servers;
  while (servers.size() < 256)
    servers.push_back(Must((servers.size() < 128 ? first : second).Serve("model")));
  EXPECT_ERROR(first.Serve("model"), kResourceExhausted, "256 workers");
}

TEST_F(ServiceTest, BadArgumentsAreRefused) {
  const Client client = Connect();
  EXPECT_ERROR(client.Serve("model", {.max_outstanding = 0}), kInvalidArgument, "1 to 64");
  EXPECT_ERROR(client.Serve("model", {.max_outstanding = 65}), kInvalidArgument, "1 to 64");
  EXPECT_ERROR(client.Serve(std::string(181, 'n')), kInvalidArgument, "180");
  EXPECT_ERROR(client.CreateCaller(""), kInvalidArgument, "");

  const std::string longest(180, 'n');
  const Server server = Must(client.Serve(longest, {.max_outstanding = 64}));
  Caller caller = Must(client.CreateCaller(longest));
  EXPECT_ERROR(caller.Acquire(Layout(), kPatience), kInvalidArgument, "empty");
  Loan loan = Must(caller.Acquire(BytesLayout(8), kPatience));
  EXPECT_ERROR(caller.Send(std::move(loan), {.user_data = std::string(257, 'x')}), kInvalidArgument,
               "256");
  EXPECT_OK(caller.Send(std::move(loan)));  // NOLINT(bugprone-use-after-move)
  EXPECT_ERROR(caller.Send(Must(Create().Acquire())), kInvalidArgument, "not from this caller");
}

TB_ROLE(CallOnce) {
  Caller caller = Must(Connect().CreateCaller("model"));
  Say(absl::StrCat(StampOf(Must(SendStamped(caller, 1, {.timeout = kPatience}, 1 << 20).Get()))));
  Listen();
}

TB_ROLE(Eavesdrop) {
  const Client client = Connect();
  for (const std::string& stream : args)
    EXPECT_ERROR(client.Subscribe(stream), kPermissionDenied, "");
  EXPECT_ERROR(client.Serve("model"), kPermissionDenied, "serve");
  Caller caller = Must(client.CreateCaller("model"));
  const absl::Status called =
      caller.Acquire(BytesLayout(8), getuid() == kOutsider ? absl::Milliseconds(100) : kPatience)
          .status();
  Say(absl::StatusCodeToString(called.code()));
}

TEST_F(ServiceTest, NoCallerReadsAnothersTrafficAndEachPaysForItsOwn) {
  SKIP_UNLESS_ROOT();
  const Process worker = StartWorker({}, {.uid = kWorker});
  Process caller = Spawn("CallOnce", {}, {.uid = kFriend});
  EXPECT_EQ(caller.ReadLine(), "2");
  const v1::Stats stats = daemon_.Stats();
  for (const v1::Usage& usage : stats.by_user()) {
    EXPECT_EQ(usage.bytes() >> 20, usage.of() == absl::StrCat(kFriend) ? 33 : 0) << usage.of();
  }

  Args traffic;
  const v1::ListStreamsResponse list = daemon_.Streams();
  for (const v1::StreamInfo& stream : list.streams()) {
    if (!stream.name().starts_with("model/workers/")) traffic.push_back(stream.name());
  }
  ASSERT_EQ(traffic.size(), 2);
  for (const uid_t uid : {kOtherFriend, kOutsider}) {
    Process spy = Spawn("Eavesdrop", traffic, {.uid = uid});
    EXPECT_EQ(spy.ReadLine(), uid == kOutsider ? "UNAVAILABLE" : "OK");
    EXPECT_EQ(spy.Wait(), 0);
  }
  EXPECT_ERROR(Connect().Subscribe(traffic[0]), kPermissionDenied,
               "between one caller and one worker");
}

}  // namespace

}  // namespace tensorbroker::test
