// Delivery, headers and room, with both ends in one process.

#include <future>

#include "absl/strings/str_cat.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

using StreamsTest = StreamFixture;

TEST_F(StreamsTest, QueueGivesTheWindowInOrderAndCountsTheRest) {
  Publisher publisher = Create();
  PublishUpTo(publisher, 1, 3);
  Subscriber subscriber = Join();
  EXPECT_ERROR(subscriber.Receive(kAtOnce), kDeadlineExceeded, "no new frame");
  PublishUpTo(publisher, 4, 13);
  for (uint64_t sequence = 8; sequence <= 11; ++sequence) {
    const Frame frame = Must(subscriber.Receive(kAtOnce));
    EXPECT_EQ(frame.sequence(), sequence);
    EXPECT_EQ(StampOf(frame), sequence);
  }
  const SubscriberStats stats = subscriber.stats();
  EXPECT_EQ(std::tuple(stats.delivered, stats.dropped, stats.pending), std::tuple(4, 4, 2));
}

TEST_F(StreamsTest, LatestGivesTheNewest) {
  Publisher publisher = Create();
  Subscriber subscriber = Join({.delivery = Delivery::kLatest});
  PublishUpTo(publisher, 1, 5);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kAtOnce))), 5);
  EXPECT_EQ(subscriber.stats().dropped, 4);
  EXPECT_ERROR(subscriber.Receive(absl::Milliseconds(5)), kDeadlineExceeded, "");
}

TEST_F(StreamsTest, LosslessNamesTheBlockerAndKeepsTheLoan) {
  Publisher publisher = Create("s", {.depth = 2, .allow_lossless = true});
  Subscriber subscriber = Join({.delivery = Delivery::kLossless});
  PublishUpTo(publisher, 1, 2);
  Loan loan = Must(publisher.Acquire());
  Stamp(loan, 3);
  EXPECT_ERROR(publisher.Publish(std::move(loan), {.timeout = absl::Milliseconds(10)}),
               kDeadlineExceeded, absl::StrCat("pid ", getpid()));
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kAtOnce))), 1);
  EXPECT_EQ(Must(publisher.Publish(std::move(loan))), 3);  // NOLINT(bugprone-use-after-move)
  auto rest = std::async(std::launch::async, [&] { PublishUpTo(publisher, 4, 2000); });
  for (uint64_t stamp = 2; stamp <= 2000; ++stamp) {
    ASSERT_EQ(StampOf(Must(subscriber.Receive(kPatience))), stamp);
  }
  rest.get();
}

TEST_F(StreamsTest, LosslessNeedsThePublishersConsent) {
  const Publisher publisher = Create();
  EXPECT_ERROR(Connect().Subscribe("s", {.delivery = Delivery::kLossless}), kFailedPrecondition,
               "allow_lossless");
}

TEST_F(StreamsTest, HeaderCrosses) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  const std::string user = std::string(kMaxUserData - 1, '\0') + "!";
  Loan loan = Must(publisher.Acquire());
  EXPECT_ERROR(publisher.Publish(std::move(loan), {.user_data = user + "x"}), kInvalidArgument,
               "256");
  // NOLINTNEXTLINE(bugprone-use-after-move): an error leaves the loan.
  Must(publisher.Publish(std::move(loan),
                         {.timestamp_ns = -5, .source = {8, 9}, .user_data = user}));
  const Frame frame = Must(subscriber.Receive(kAtOnce));
  EXPECT_EQ(frame.id(), (FrameId{publisher.stream_id(), 1}));
  EXPECT_EQ(frame.timestamp_ns(), -5);
  EXPECT_EQ(frame.source(), (FrameId{8, 9}));
  EXPECT_EQ(frame.user_data(), user);
}

TEST_F(StreamsTest, TakesBySequenceWithinTheWindow) {
  Publisher publisher = Create();
  PublishUpTo(publisher, 1, 10);
  Subscriber subscriber = Join();
  EXPECT_EQ(StampOf(Must(subscriber.Take(5))), 5);
  EXPECT_EQ(StampOf(Must(subscriber.Take(10))), 10);
  for (const uint64_t outside : {0, 4, 11})
    EXPECT_ERROR(subscriber.Take(outside), kNotFound, "last 6");
}

TEST_F(StreamsTest, RoomIsExactAndThePublisherNeverStarves) {
  Publisher publisher = Create("s", {.depth = 2, .loans = 1, .slots = 8});
  EXPECT_ERROR(Connect().Subscribe("s", {.max_held = 6}), kResourceExhausted,
               "has 8 slots and needs 9 (depth 2 + 1 on loan + 6 held");
  Subscriber subscriber = Join({.max_held = 5});
  std::vector<Frame> held;
  for (uint64_t stamp = 1; stamp <= 5; ++stamp) {
    PublishStamped(publisher, stamp);
    held.push_back(Must(subscriber.Receive(kAtOnce)));
  }
  PublishUpTo(publisher, 6, 100);
  EXPECT_ERROR(subscriber.Receive(kAtOnce), kResourceExhausted, "max_held");
  for (const Frame& frame : held) EXPECT_EQ(StampOf(frame), frame.sequence());
  const v1::StreamInfo info = daemon_.Streams().streams(0);
  EXPECT_THAT(info.subscribers(0).held(), testing::ElementsAre(1, 2, 3, 4, 5));
  EXPECT_EQ(info.frames_size(), 7);
}

TEST_F(StreamsTest, RefusesBadGeometry) {
  const auto create = [](uint32_t depth, uint32_t slots) {
    return Connect().CreateStream("s",
                                  {.layout = LayoutOf(Bytes(8)), .depth = depth, .slots = slots});
  };
  EXPECT_ERROR(create(14, 16), kInvalidArgument, "needs 17");
  EXPECT_ERROR(create(6, 1025), kInvalidArgument, "1024");
  EXPECT_ERROR(Connect().Subscribe("s", {.max_held = 257}), kInvalidArgument, "max_held");
  EXPECT_ERROR(Connect().Subscribe("s", {.backlog = 1001}), kInvalidArgument, "backlog");
  EXPECT_ERROR(Connect().Subscribe("s", {.wait = kAtOnce}), kNotFound, "no stream \"s\"");
}

TEST_F(StreamsTest, ViewOfAPublishedLoanKeepsItOutAndCannotBeWritten) {
  Publisher publisher = Create("s", {.loans = 1});
  Loan loan = Must(publisher.Acquire());
  std::optional<Tensor> view = Must(loan.tensor());
  Must(publisher.Publish(std::move(loan)));
  EXPECT_FALSE(view->Map(MapMode::kWrite).ok());
  EXPECT_ERROR(publisher.Acquire(kAtOnce), kResourceExhausted, "all 1 loans");
  view.reset();
  EXPECT_OK(publisher.Acquire(kAtOnce));
}

TEST_F(StreamsTest, ALoanCannotBeSharedAndAFrameOnlyToRead) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  EXPECT_ERROR(Must(publisher.Acquire()).Bind("n"), kFailedPrecondition, "Clone");
  PublishStamped(publisher, 4);
  const Frame frame = Must(subscriber.Receive(kAtOnce));
  EXPECT_FALSE(Must(Connect().Redeem(Must(frame.Share()))).Map(MapMode::kWrite).ok());
  EXPECT_FALSE(frame.Map(MapMode::kWrite).ok());
  EXPECT_EQ(StampOf(Must(Connect().Redeem(Must(Must(frame.Clone()).Share())))), 4);
}

TEST_F(StreamsTest, ViewOutlivesItsFrameSubscriberAndClient) {
  Publisher publisher = Create();
  const Tensor view = [&] {
    Subscriber subscriber = Join();
    PublishStamped(publisher, 1);
    return Must(Must(subscriber.Receive(kAtOnce)).tensor());
  }();
  PublishUpTo(publisher, 2, 1000);
  EXPECT_EQ(StampOf(view), 1);
  EXPECT_EQ(publisher.subscriber_count(), 1);
}

TEST_F(StreamsTest, EndComesAfterTheLastFrame) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  PublishStamped(publisher, 1);
  ASSERT_OK(publisher.End());
  EXPECT_ERROR(publisher.Publish(Must(publisher.Acquire())), kFailedPrecondition, "ended");
  EXPECT_OK(subscriber.Receive(kAtOnce));
  EXPECT_ERROR(subscriber.Receive(absl::InfiniteDuration()), kOutOfRange, "ended");
  EXPECT_ERROR(subscriber.Receive(absl::Milliseconds(1)), kOutOfRange, "ended");
}

TEST_F(StreamsTest, FdIsReadableJustWhileThereIsNews) {
  std::optional<Publisher> publisher = Create();
  Subscriber subscriber = Join();
  Join();  // By the time that this one is admitted, the first has had its admission's wake-up.
  const int fd = subscriber.fd();
  EXPECT_FALSE(IsReadable(fd));
  PublishUpTo(*publisher, 1, 2);
  for (int frame = 0; frame < 2; ++frame) {
    EXPECT_TRUE(IsReadable(fd));
    EXPECT_OK(subscriber.Receive(kAtOnce));
  }
  EXPECT_ERROR(subscriber.Receive(kAtOnce), kDeadlineExceeded, "");
  EXPECT_FALSE(IsReadable(fd));
  publisher.reset();
  EXPECT_TRUE(Eventually([fd] { return IsReadable(fd); }));
  EXPECT_ERROR(subscriber.Receive(kAtOnce), kUnavailable, "no publisher");
}

TEST_F(StreamsTest, WaitAnyWakesAndTakesTurns) {
  Publisher left = Create("left");
  Publisher right = Create("right");
  Subscriber first = Join({}, "left");
  Subscriber second = Join({}, "right");
  EXPECT_ERROR(WaitAny({&first, &second}, absl::Milliseconds(5)), kDeadlineExceeded, "");
  auto woken =
      std::async(std::launch::async, [&] { return Must(WaitAny({&first, &second}, kPatience)); });
  PublishStamped(right, 1);
  EXPECT_EQ(woken.get(), 1);
  PublishStamped(left, 1);
  EXPECT_EQ(Must(WaitAny({&first, &second}, kAtOnce)), 0);
  EXPECT_EQ(Must(WaitAny({&first, &second}, kAtOnce)), 1);
}

TEST_F(StreamsTest, ThreadsShareBothEnds) {
  Publisher publisher = Create("s", {.allow_lossless = true});
  Subscriber subscriber = Join({.delivery = Delivery::kLossless, .spin = absl::Microseconds(20)});
  const auto produce = [&] { PublishUpTo(publisher, 1, 3000); };
  const auto consume = [&] {
    uint64_t sum = 0;
    for (int frame = 0; frame < 3000; ++frame) sum += StampOf(Must(subscriber.Receive(kPatience)));
    return sum;
  };
  auto producers =
      std::array{std::async(std::launch::async, produce), std::async(std::launch::async, produce)};
  auto other = std::async(std::launch::async, consume);
  const uint64_t own = consume();
  EXPECT_EQ(own + other.get(), 3000 * 3001);
}

TEST_F(StreamsTest, SmallerLayoutStaysInThePool) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  Loan loan = Must(publisher.Acquire());
  EXPECT_ERROR(loan.SetLayout(Must(Layout::Create(LayoutOf(Bytes(4097))))), kInvalidArgument,
               "4096");
  const Layout none = Must(Layout::Create(LayoutOf({.dtype = DType::kFloat32, .shape = {0, 6}})));
  ASSERT_OK(loan.SetLayout(none));
  Must(publisher.Publish(std::move(loan)));
  PublishStamped(publisher, 2);
  EXPECT_EQ(Must(subscriber.Receive(kAtOnce)).layout(), none);
  EXPECT_EQ(Must(subscriber.Receive(kAtOnce)).layout(), publisher.layout());
  EXPECT_EQ(daemon_.Stats().buffers(), 1);
}

TEST_F(StreamsTest, LargerLayoutGetsNewMemoryAndTheOldGoesWithItsLastFrame) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  PublishUpTo(publisher, 1, 2);
  std::optional<Frame> old = Must(subscriber.Receive(kAtOnce));
  ASSERT_OK(publisher.SetLayout(LayoutOf(Bytes(65536))));
  PublishStamped(publisher, 3);
  EXPECT_EQ(StampOf(Must(Join().Take(2))), 2);  // A newcomer can still reach the old memory.
  PublishUpTo(publisher, 4, 100);
  const Frame large = Must(subscriber.Receive(kAtOnce));
  EXPECT_EQ(large.layout().total_bytes(), 65536);
  EXPECT_EQ(StampOf(large), large.sequence());
  EXPECT_EQ(old->layout().total_bytes(), 4096);
  EXPECT_EQ(StampOf(*old), 1);
  EXPECT_EQ(daemon_.Stats().buffers(), 2);
  old.reset();
  EXPECT_TRUE(Eventually([&] {
    const v1::Stats stats = daemon_.Stats();
    return stats.buffers() == 1 && stats.lingering_bytes() == 0;
  }));
}

TEST_F(StreamsTest, FrameOrLoanThatHoldsSomethingElseSaysSo) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(64))}));
  Subscriber subscriber = Must(client.Subscribe("s"));
  Loan loan = Must(publisher.Acquire());
  const TensorSet published = loan;
  Must(publisher.Publish(std::move(loan), {.timestamp_ns = 5, .source = {1, 2}, .user_data = "x"}));
  const Frame received = Must(subscriber.Receive(kPatience));
  const TensorSet plain = Must(client.CreateSet(LayoutOf(Bytes(8))));

  for (const TensorSet& other : {TensorSet(), plain, published}) {
    Frame frame = received;
    static_cast<TensorSet&>(frame) = other;
    EXPECT_EQ(frame.sequence(), 0);
    EXPECT_EQ(frame.timestamp_ns(), 0);
    EXPECT_EQ(frame.source(), FrameId{});
    EXPECT_EQ(frame.user_data(), "");
    EXPECT_ERROR(frame.ReleaseAfter(0), kFailedPrecondition, "empty");
  }
  for (const TensorSet& other : {TensorSet(), plain, TensorSet(received), published}) {
    loan = Must(publisher.Acquire());
    static_cast<TensorSet&>(loan) = other;
    if (other.storage().get<void>() != published.storage().get<void>()) {
      EXPECT_EQ(loan.slot(), UINT32_MAX);
    }
    EXPECT_ERROR(loan.SetLayout(plain.layout()), kFailedPrecondition, "loan");
    EXPECT_ERROR(publisher.Publish(std::move(loan)), kInvalidArgument, "this loan is empty");
  }
  EXPECT_EQ(received.user_data(), "x");
}

}  // namespace
}  // namespace tensorbroker::test
