// Request and reply: what a call carries, who gets it, and how it ends.

#include <future>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tensorbroker/interrupt.h"
#include "tests/integration/service_fixture.h"

namespace tensorbroker::test {

namespace {

TB_ROLE(Work) {
  Server server = Must(
      Connect().Serve("model", {.permissions = {.readers = {.users = {kFriend, kOtherFriend}}}}));
  Say("serving");
  if (args == Args{"gather"}) Must(server.ReceiveBatch(100, absl::InfiniteDuration()));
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

using ServiceTest = ServiceFixture;

TEST_F(ServiceTest, NeitherTheRequestNorTheReplyIsCopied) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  Loan question = Must(caller.Acquire(BytesLayout(1 << 20)));
  const uint64_t question_id = Must(question.shared_buffer()).id();
  const int64_t before = MonotonicNanos();
  PendingReply pending =
      Must(caller.Send(std::move(question), {.timeout = kPatience, .user_data = "why"}));
  EXPECT_FALSE(pending.Wait(kAtOnce));

  Request request = Must(server.Receive(kPatience));
  EXPECT_EQ(Must(request.frame().shared_buffer()).id(), question_id);
  EXPECT_FALSE(request.frame().writable());
  EXPECT_EQ(request.frame().user_data(), "why");
  EXPECT_GE(request.deadline_ns(), before + absl::ToInt64Nanoseconds(kPatience));
  const int64_t sent_at = request.frame().timestamp_ns();
  EXPECT_GE(sent_at, before);
  Loan answer = Must(request.Acquire(BytesLayout(100000)));
  const uint64_t answer_id = Must(answer.shared_buffer()).id();
  ASSERT_OK(request.Reply(std::move(answer), "because"));
  EXPECT_ERROR(request.Fail(absl::InternalError("")), kFailedPrecondition, "answered");

  const Frame reply = Must(pending.Get());
  EXPECT_EQ(Must(reply.shared_buffer()).id(), answer_id);
  EXPECT_EQ(reply.layout(), BytesLayout(100000));
  EXPECT_EQ(reply.user_data(), "because");
  EXPECT_EQ(reply.timestamp_ns(), sent_at);
  EXPECT_ERROR(pending.Get(), kFailedPrecondition, "already");
  EXPECT_TRUE(Must(Connect().ListStreams()).empty());
}

TEST_F(ServiceTest, LongLayoutsAndMetadataCrossBothWays) {
  LayoutSpec spec;
  FrameMetadata metadata;
  for (int index = 0; index < 2000; ++index) {
    spec.tensors.push_back(
        {.dtype = DType::kFloat32, .shape = {3}, .name = absl::StrCat("tensor", index)});
    if (index < 200) metadata.regions.push_back({.label = absl::StrCat("region", index)});
  }
  const Layout layout = Must(Layout::Create(spec));
  Server server = NewServer();
  Caller caller = NewCaller(1);
  Loan question = Must(caller.Acquire(layout));
  ASSERT_OK(question.SetMetadata(metadata));
  PendingReply pending = Must(caller.Send(std::move(question), {.timeout = kPatience}));

  Request request = Must(server.Receive(kPatience));
  EXPECT_EQ(request.frame().layout(), layout);
  Loan answer = Must(request.Acquire(BytesLayout(1000)));
  ASSERT_OK(answer.SetLayout(BytesLayout(7)));
  ASSERT_OK(answer.SetMetadata(Must(request.frame().metadata())));
  ASSERT_OK(request.Reply(std::move(answer)));
  const Frame reply = Must(pending.Get());
  EXPECT_EQ(reply.layout(), BytesLayout(7));
  EXPECT_EQ(Must(reply.metadata()).regions.back().label, "region199");
}

TEST_F(ServiceTest, RepliesFindTheirCallsInAnyOrderAndErrorsCross) {
  Server server = NewServer({.max_outstanding = 4});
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
  EXPECT_OK(caller.Acquire(BytesLayout(8), kAtOnce));
}

TEST_F(ServiceTest, NoRequestWaitsWhileAWorkerIsIdle) {
  std::vector<Process> workers;
  std::vector<Caller> callers;
  std::vector<PendingReply> calls;
  Server busy = NewServer();
  callers.push_back(NewCaller(1));
  calls.push_back(SendStamped(callers[0], 0));
  const Request long_one = Must(busy.Receive(kPatience));
  workers.reserve(3);
  for (int index = 0; index < 3; ++index) workers.push_back(StartWorker());
  for (int index = 0; index < 5; ++index) callers.push_back(NewCaller(4));
  for (uint64_t stamp = 1; stamp < 200; ++stamp)
    ASSERT_EQ(CallStamped(callers[stamp % callers.size()], stamp, 8 << stamp % 16), stamp + 1);
}

TEST_F(ServiceTest, AsManyWorkersWakeAsThereAreRequests) {
  constexpr int kCount = 8;
  std::vector<std::future<Request>> workers;
  std::vector<Server> servers;
  servers.reserve(kCount / 2);
  for (int index = 0; index < kCount / 2; ++index) servers.push_back(NewServer());
  Caller caller = NewCaller(servers.size());
  for (int round = 0; round < 50; ++round, workers.clear()) {
    std::vector<PendingReply> calls;
    for (int index = 0; index < kCount; ++index) {  // Two threads share each server.
      workers.push_back(std::async(std::launch::async, [&server = servers[index / 2]] {
        return Must(server.Receive(kPatience));
      }));
    }
    calls.reserve(kCount);
    for (int index = 0; index < kCount; ++index) calls.push_back(SendStamped(caller, index));
    for (auto& worker : workers) Answer(worker.get());
    for (int index = 0; index < kCount; ++index)
      ASSERT_EQ(StampOf(Must(calls[index].Get())), index + 1);
  }
}

TEST_F(ServiceTest, CallersTakeTurns) {
  Server server = NewServer();
  Caller greedy = NewCaller(1);
  Caller modest = NewCaller(1);
  const PendingReply known = SendStamped(modest, 7);
  Answer(Must(server.Receive(kPatience)));  // So the worker has heard of both.
  for (int index = 0; index < 100; ++index) SendStamped(greedy, 1);
  for (int index = 0; index < 3; ++index) SendStamped(modest, 2);
  uint64_t sum = 0;
  for (const Request& request : Must(server.ReceiveBatch(6, kAtOnce)))
    sum += StampOf(request.frame());
  EXPECT_EQ(sum, 3 * 1 + 3 * 2);
}

TEST_F(ServiceTest, AnyNumberOfCallsCanStartAndTheirRepliesBeKept) {
  constexpr uint64_t kCount = 5000;
  Server server = NewServer();
  Caller caller = NewCaller(1);
  std::vector<PendingReply> calls;
  calls.reserve(kCount);
  for (uint64_t stamp = 0; stamp < kCount; ++stamp) calls.push_back(SendStamped(caller, stamp));
  // No thread of the caller's is there meanwhile, and the worker keeps every request too.
  std::vector<Frame> kept;
  for (uint64_t stamp = 0; stamp < kCount; ++stamp) {
    Request request = Must(server.Receive(kPatience));
    kept.push_back(request.frame());
    Answer(std::move(request));
  }
  for (PendingReply& call : calls) kept.push_back(Must(call.Get()));
  for (uint64_t stamp = 0; stamp < kCount; ++stamp) {
    ASSERT_EQ(StampOf(kept[stamp]), stamp);
    ASSERT_EQ(StampOf(kept[kCount + stamp]), stamp + 1);
  }
}

TEST_F(ServiceTest, ThreadsShareACallerAndItsMemoryGoesWithIt) {
  const Process first = StartWorker();
  const Process second = StartWorker();
  const uint64_t idle_bytes = daemon_.Stats().bytes();
  std::optional<Caller> caller = NewCaller(2);
  std::vector<std::future<void>> threads;
  threads.reserve(300);
  for (uint64_t thread = 0; thread < 300; ++thread) {  // More than it has slots.
    threads.push_back(std::async(std::launch::async, [&caller, thread] {
      for (uint64_t stamp = thread << 20; stamp < (thread << 20) + 20; ++stamp)
        ASSERT_EQ(CallStamped(*caller, stamp, 8 << stamp % 8), stamp + 1);
    }));
  }
  for (auto& thread : threads) thread.get();
  caller.reset();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().bytes() == idle_bytes; }));
}

TEST_F(ServiceTest, RequestsThatNobodyWaitsForAreNotStarted) {
  EXPECT_ERROR(NewCaller(0).Acquire(BytesLayout(8), absl::Milliseconds(20)), kUnavailable,
               "no worker");
  Server server = NewServer();
  Caller caller = NewCaller(1);
  const PendingReply late = SendStamped(caller, 1, {.timeout = absl::Milliseconds(1)});
  for (int index = 0; index < 2000; ++index) {  // More than its queue has entries.
    PendingReply cancelled = SendStamped(caller, 2);
    cancelled.Cancel();
    ASSERT_TRUE(absl::IsCancelled(cancelled.Get().status()));
  }
  EXPECT_ERROR(SendStamped(caller, 3, {.timeout = absl::Milliseconds(10)}).Get(), kDeadlineExceeded,
               "no worker had begun");
  {
    Caller leaving = NewCaller(1);
    SendStamped(leaving, 4);
  }
  SendStamped(caller, 5);  // To drop its PendingReply is not to cancel it.
  EXPECT_EQ(StampOf(Must(server.Receive(kPatience)).frame()), 5);
  EXPECT_ERROR(server.Receive(kAtOnce), kDeadlineExceeded, "no new request");
}

TEST_F(ServiceTest, AWorkerSeesThatItsRequestIsNoLongerWanted) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  PendingReply call = SendStamped(caller, 1);
  Request request = Must(server.Receive(kPatience));
  EXPECT_TRUE(request.wanted());
  call.Cancel();
  EXPECT_FALSE(request.wanted());
  // Its memory is not used for another meanwhile.
  for (int index = 0; index < 100; ++index) SendStamped(caller, 2).Cancel();
  EXPECT_EQ(StampOf(request.frame()), 1);
  Answer(std::move(request));
  EXPECT_ERROR(call.Get(), kCancelled, "cancelled");
}

TEST_F(ServiceTest, ABatchFillsFromOneCallerOrEndsAfterItsWait) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  EXPECT_ERROR(server.ReceiveBatch(0, kAtOnce), kInvalidArgument, "from 1 to");
  EXPECT_ERROR(server.ReceiveBatch(8, kPatience, kAtOnce), kDeadlineExceeded, "no new request");
  for (uint64_t stamp = 0; stamp < 203; ++stamp)
    SendStamped(caller, stamp, {.timeout = kPatience}, kLarge);
  const std::vector<Request> full = Must(server.ReceiveBatch(200, absl::InfiniteDuration()));
  ASSERT_EQ(full.size(), 200);
  EXPECT_EQ(StampOf(full.back().frame()), 199);
  EXPECT_EQ(Must(server.ReceiveBatch(200, absl::Microseconds(1500))).size(), 3);
}

TEST_F(ServiceTest, AnInterruptedBatchGivesItsRequestsBack) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  Interrupter stop;
  auto gathering = std::async(std::launch::async, [&] {
    const InterruptScope scope(&stop);
    return server.ReceiveBatch(2, absl::InfiniteDuration()).status();
  });
  PendingReply call = SendStamped(caller, 1);
  EXPECT_FALSE(call.Wait(absl::Milliseconds(50)));
  stop.Interrupt();
  EXPECT_ERROR(gathering.get(), kCancelled, "interrupted");
  Answer(Must(server.Receive(kPatience)));  // Though no thread of the caller's looks meanwhile.
  EXPECT_EQ(StampOf(Must(call.Get())), 2);
}

TEST_F(ServiceTest, AnEventLoopCanDriveBothEnds) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  const auto await = [](int fd) { return Eventually([fd] { return IsReadable(fd); }); };
  ASSERT_TRUE(FallsQuiet(server));
  std::optional<Loan> loan;
  while (!(loan = Must(caller.TryAcquire(BytesLayout(kLarge))))) {
    ASSERT_TRUE(await(caller.fd()));
    EXPECT_THAT(Must(caller.TakeReady()), testing::IsEmpty());
  }
  Stamp(*loan, 1);
  PendingReply answered = Must(caller.Send(*std::move(loan), {.timeout = kPatience}));
  ASSERT_OK(answered.Watch(7));
  ASSERT_TRUE(await(server.fd()));
  Answer(Must(server.Receive(kAtOnce)));
  EXPECT_TRUE(FallsQuiet(server));
  PendingReply late = SendStamped(caller, 1, {.timeout = absl::Milliseconds(20)});
  ASSERT_OK(late.Watch(8));

  std::vector<uint64_t> tags;
  while (tags.size() < 2 && await(caller.fd()))
    std::ranges::copy(Must(caller.TakeReady(1)), std::back_inserter(tags));
  EXPECT_THAT(tags, testing::UnorderedElementsAre(7, 8));
  EXPECT_TRUE(answered.ready() && late.ready());
  EXPECT_TRUE(
      Eventually([&] { return Must(caller.TakeReady()).empty() && !IsReadable(caller.fd()); }));
}

TEST_F(ServiceTest, ALoopWithNoTagsClearsItsDescriptorByCountingWorkers) {
  Server server = NewServer();
  Caller caller = NewCaller(1);
  const PendingReply call = SendStamped(caller, 1);
  EXPECT_TRUE(Eventually([&] { return caller.worker_count() == 1 && !IsReadable(caller.fd()); }));
  Answer(Must(server.Receive(kPatience)));
  EXPECT_TRUE(Eventually([&] { return IsReadable(caller.fd()); }));
  EXPECT_TRUE(call.ready());
}

TEST_F(ServiceTest, PollingEndsAnswerEachOther) {
  Server server = NewServer({.spin = absl::Milliseconds(1)});
  Caller caller = Must(Connect().CreateCaller("model", {.spin = absl::Milliseconds(1)}));
  auto worker = std::async(std::launch::async, [&] {
    for (int index = 0; index < 500; ++index) Answer(Must(server.Receive(kPatience)));
  });
  for (uint64_t stamp = 0; stamp < 500; ++stamp) ASSERT_EQ(CallStamped(caller, stamp), stamp + 1);
  worker.get();
}

TEST_F(ServiceTest, AFrameItsCropsAndItsPartsGoAsRequestsWithNoCopy) {
  Publisher camera =
      Must(Connect().CreateStream("camera", {.layout = ImageLayout(PixelFormat::kRgb, 640, 480)}));
  Subscriber frames = Join({}, "camera");
  Server server = NewServer();
  Caller caller = NewCaller(1);
  Loan picture = Must(camera.Acquire());
  Stamp(picture, 42);
  Must(camera.Publish(std::move(picture), {.timestamp_ns = 5, .user_data = "exposure"}));
  std::optional<Frame> frame = Must(frames.Receive(kPatience));
  const FrameId id = frame->id();
  const uint64_t buffer = Must(frame->shared_buffer()).id();
  const std::vector<Frame> crops = {Must(frame->Crop({10, 20, 30, 40})),
                                    Must(frame->Crop({0, 0, 8, 8}))};
  PendingReply whole = Must(caller.Forward(*frame, {.timeout = kPatience}));
  const PendingReply crop =
      Must(caller.Forward(crops[0], {.timeout = kPatience, .user_data = "first"}));
  const PendingReply parts = Must(caller.Forward(crops, {.timeout = kPatience}));
  frame.reset();

  std::vector<Request> requests = Must(server.ReceiveBatch(3, kPatience));
  ASSERT_EQ(requests.size(), 3);
  std::ranges::sort(requests, {}, [](const Request& each) { return each.frame().sequence(); });
  for (uint64_t stamp = 0; stamp < 50; ++stamp) PublishStamped(camera, stamp);
  for (const Request& request : requests) {
    EXPECT_EQ(Must(request.frame().shared_buffer()).id(), buffer);
    EXPECT_EQ(request.frame().source(), id);
    EXPECT_EQ(request.frame().timestamp_ns(), 5);
  }
  EXPECT_EQ(StampOf(requests[0].frame()), 42);
  EXPECT_EQ(requests[0].frame().user_data(), "exposure");
  EXPECT_EQ(requests[1].frame().layout().image()->width, 30);
  EXPECT_EQ(requests[1].frame().user_data(), "first");
  EXPECT_EQ(requests[2].frame().layout().parts().size(), 2);
  Answer(std::move(requests[0]));
  EXPECT_EQ(Must(whole.Get()).source(), id);
}

TEST_F(ServiceTest, ForwardedFramesAreLetGoThoughNobodyWaitsForTheirCalls) {
  Publisher camera = CreateLarge();
  Subscriber frames = Join({.max_held = 1});
  const Process worker = StartWorker();
  Caller caller = NewCaller(1);
  for (uint64_t stamp = 0; stamp < 20; ++stamp) {
    PublishStamped(camera, stamp);
    absl::StatusOr<Frame> frame;
    ASSERT_TRUE(Eventually([&] { return (frame = frames.Receive(kAtOnce)).ok(); }));
    Must(caller.Forward(*frame, {.timeout = kPatience}));
  }
  Publisher small = Create("small");
  Subscriber small_frames = Join({}, "small");
  PublishStamped(small, 8);
  EXPECT_EQ(StampOf(Must(Must(caller.Forward(Must(small_frames.Receive(kPatience)))).Get())), 9);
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
  EXPECT_ERROR(client.Serve("model", {.max_outstanding = 65537}), kInvalidArgument, "65536");
  EXPECT_ERROR(client.Serve("model", {.memory = {"paper"}}), kInvalidArgument, "paper");
  EXPECT_ERROR(client.Serve(std::string(256, 'n')), kInvalidArgument, "255");
  EXPECT_ERROR(client.CreateCaller(""), kInvalidArgument, "");

  const std::string longest(255, 'n');
  const Server server = Must(client.Serve(longest));
  Caller caller = Must(client.CreateCaller(longest));
  EXPECT_ERROR(caller.Acquire(Layout(), kPatience), kInvalidArgument, "empty");
  EXPECT_ERROR(caller.Acquire(BytesLayout(int64_t{1} << 39), kPatience), kResourceExhausted, "");
  Loan loan = Must(caller.Acquire(BytesLayout(8), kPatience));
  EXPECT_ERROR(caller.Send(std::move(loan), {.user_data = std::string(257, 'x')}), kInvalidArgument,
               "256");
  EXPECT_OK(caller.Send(std::move(loan)));  // NOLINT(bugprone-use-after-move)
  EXPECT_ERROR(caller.Send(Must(Create().Acquire())), kInvalidArgument, "not from this caller");
}

}  // namespace

}  // namespace tensorbroker::test
