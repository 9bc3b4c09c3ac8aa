// Borrowed bytes, and the fast path through a frame's calls. An end takes that path only once a
// thread has used it for a while, so each of these tests changes something under a running stream.

#include <future>
#include <optional>

#include "shm/os/biased_mutex.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

class FramePathTest : public StreamFixture {
 protected:
  void Start(const StreamOptions& stream = {}, const SubscribeOptions& subscribe = {}) {
    publisher_ = Create("s", stream);
    subscriber_ = Join(subscribe);
    RunUntilFast();
  }
  void TearDown() override {
    subscriber_.reset();
    publisher_.reset();
    StreamFixture::TearDown();
  }
  void RunUntilFast() {
    for (uint32_t frame = 0; frame < 3 * BiasedMutex::kStreakForBias; ++frame) {
      const uint64_t stamp = Publish();
      ASSERT_EQ(StampOf(Receive()), stamp);
    }
  }
  uint64_t Publish() { return PublishStamped(*publisher_, ++last_); }
  Frame Receive() { return Must(subscriber_->Receive(kAtOnce)); }

  std::optional<Publisher> publisher_;
  std::optional<Subscriber> subscriber_;
  uint64_t last_ = 0;
};

TEST_F(FramePathTest, BorrowedBytesAreThoseOfEachBuffer) {
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = Nv12(64, 32, {.buffer_per_plane = true})}));
  Subscriber subscriber = Join();
  Loan loan = Must(publisher.Acquire());
  std::ranges::fill(Must(loan.bytes()), std::byte{1});
  std::ranges::fill(Must(loan.bytes(1)), std::byte{2});
  EXPECT_ERROR(loan.bytes(2), kNotFound, "no buffer number 2");
  Must(publisher.Publish(std::move(loan)));
  EXPECT_ERROR(loan.bytes(), kFailedPrecondition, "empty");  // NOLINT(bugprone-use-after-move)

  const Frame frame = Must(subscriber.Receive(kAtOnce));
  EXPECT_EQ(Must(frame.bytes()).data(), Must(frame.MapBuffer(0, MapMode::kRead)).data());
  EXPECT_THAT(Must(frame.bytes()),
              testing::AllOf(testing::SizeIs(2048), testing::Each(std::byte{1})));
  EXPECT_THAT(Must(frame.bytes(1)),
              testing::AllOf(testing::SizeIs(1024), testing::Each(std::byte{2})));
}

TEST_F(FramePathTest, BorrowedBytesOfAPackedPoolAreTheFramesOwn) {
  Publisher publisher = Create("s", {.depth = 1000});
  Subscriber subscriber = Join();
  for (const int value : {1, 2, 3}) {
    Loan loan = Must(publisher.Acquire());
    std::ranges::fill(Must(loan.bytes()), std::byte(value));
    Must(publisher.Publish(std::move(loan)));
  }
  for (const int value : {1, 2, 3}) {
    const Frame frame = Must(subscriber.Receive(kAtOnce));
    EXPECT_THAT(Must(frame.bytes()),
                testing::AllOf(testing::SizeIs(4096), testing::Each(std::byte(value))));
  }
}

TEST_F(FramePathTest, NothingOfAHeaderStaysForTheNextFrame) {
  Start();
  Must(publisher_->Publish(Must(publisher_->Acquire()),
                           {.timestamp_ns = 5, .source = {8, 9}, .user_data = "note"}));
  const auto header_of = [](const Frame& frame) {
    return std::tuple(frame.timestamp_ns(), frame.source(), std::string(frame.user_data()));
  };
  EXPECT_EQ(header_of(Receive()), std::tuple(5, FrameId{8, 9}, "note"));
  for (int frame = 0; frame < 20; ++frame) {
    Must(publisher_->Publish(Must(publisher_->Acquire()), {.timestamp_ns = 0}));
    ASSERT_EQ(header_of(Receive()), std::tuple(0, FrameId{}, ""));
  }
  EXPECT_ERROR(publisher_->Publish(Must(publisher_->Acquire()),
                                   {.user_data = std::string(kMaxUserData + 1, 'x')}),
               kInvalidArgument, "256");
}

TEST_F(FramePathTest, EachChangeOfLayoutReachesItsFrames) {
  Start();
  const auto size_of_next = [this] {
    const Frame frame = Receive();
    EXPECT_EQ(StampOf(frame), frame.sequence());
    EXPECT_EQ(Must(frame.bytes()).size(), frame.layout().total_bytes());
    return frame.layout().total_bytes();
  };
  Loan loan = Must(publisher_->Acquire());
  ASSERT_OK(loan.SetLayout(Must(Layout::Create(LayoutOf(Bytes(64))))));
  EXPECT_EQ(Must(loan.bytes()).size(), 64);
  Stamp(loan, ++last_);
  Must(publisher_->Publish(std::move(loan)));
  Publish();
  EXPECT_EQ(size_of_next(), 64);
  EXPECT_EQ(size_of_next(), 4096);

  for (const int64_t size : {128, 65536, 4096}) {
    RunUntilFast();
    Loan earlier = Must(publisher_->Acquire());
    const size_t earlier_size = earlier.layout().total_bytes();
    ASSERT_OK(publisher_->SetLayout(LayoutOf(Bytes(size))));
    Stamp(earlier, ++last_);
    Must(publisher_->Publish(std::move(earlier)));
    Publish();
    EXPECT_EQ(size_of_next(), earlier_size);
    EXPECT_EQ(size_of_next(), size);
  }
}

TEST_F(FramePathTest, TheEndStopsALoanThatWasOut) {
  Start();
  Loan loan = Must(publisher_->Acquire());
  ASSERT_OK(publisher_->End());
  EXPECT_ERROR(publisher_->Publish(std::move(loan)), kFailedPrecondition, "ended");
  EXPECT_ERROR(publisher_->Publish(Must(publisher_->Acquire())), kFailedPrecondition, "ended");
  EXPECT_ERROR(subscriber_->Receive(kAtOnce), kOutOfRange, "ended");
}

TEST_F(FramePathTest, OnlyItsOwnPublisherTakesALoan) {
  Start();
  Publisher other = Create("other");
  EXPECT_ERROR(publisher_->Publish(Must(other.Acquire())), kInvalidArgument, "not from");
}

TEST_F(FramePathTest, AViewKeepsAPublishedLoanOutAndCannotWrite) {
  Start({.loans = 1});
  Loan loan = Must(publisher_->Acquire());
  std::optional<TensorSet> view = loan;
  Must(publisher_->Publish(std::move(loan)));
  EXPECT_ERROR(view->Map(MapMode::kWrite), kPermissionDenied, "read-only");
  EXPECT_ERROR(publisher_->Acquire(kAtOnce), kResourceExhausted, "all 1 loans");
  view.reset();
  EXPECT_OK(publisher_->Acquire(kAtOnce));
}

TEST_F(FramePathTest, HeldFramesStayWholeUpToTheLimit) {
  Start({}, {.max_held = 2});
  Publish(), Publish();
  const Frame first = Receive(), second = Receive();
  for (int frame = 0; frame < 200; ++frame) Publish();
  EXPECT_ERROR(subscriber_->Receive(kAtOnce), kResourceExhausted, "max_held");
  EXPECT_EQ(StampOf(first), last_ - 201);
  EXPECT_EQ(StampOf(second), last_ - 200);
}

TEST_F(FramePathTest, AQueueThatFallsBehindCountsWhatItMissed) {
  Start({.depth = 4});
  const int before = static_cast<int>(last_);
  for (int frame = 0; frame < 5; ++frame) Publish();
  EXPECT_EQ(StampOf(Must(subscriber_->Take(last_))), last_);
  for (const int behind : {3, 2, 1, 0}) EXPECT_EQ(StampOf(Receive()), last_ - behind);
  EXPECT_EQ(Counts(*subscriber_), std::tuple(before + 4, 1, 0));
}

TEST_F(FramePathTest, LatestSkipsToTheNewest) {
  Start({}, {.delivery = Delivery::kLatest});
  Publish(), Publish();
  EXPECT_EQ(StampOf(Receive()), last_);
}

TEST_F(FramePathTest, ALosslessSubscriberStillHoldsThePublisherUp) {
  Start({.depth = 2, .allow_lossless = true}, {.delivery = Delivery::kLossless});
  Publish(), Publish();
  EXPECT_ERROR(publisher_->Publish(Must(publisher_->Acquire()), {.timeout = kAtOnce}),
               kDeadlineExceeded, "lossless");
  EXPECT_EQ(StampOf(Receive()), last_ - 1);
}

TEST_F(FramePathTest, AFrameAndALoanOutliveTheirEndsAndThenFreeThePool) {
  Start();
  Publish();
  std::optional<Frame> frame = Receive();
  std::optional<Loan> loan = Must(publisher_->Acquire());
  subscriber_.reset();
  publisher_.reset();
  Stamp(*loan, 0);
  EXPECT_EQ(StampOf(*frame), last_);
  frame.reset();
  EXPECT_NE(daemon_.Stats().buffers(), 0);
  loan.reset();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 0; }));
}

TEST_F(FramePathTest, AnotherThreadDropsFramesAndReturnsALoanThatIsAwaited) {
  Start({.loans = 1}, {.max_held = 1});
  Publish();
  auto worker = std::async(
      std::launch::async, [](Frame frame, Loan) { return StampOf(Frame(std::move(frame))); },
      Receive(), Must(publisher_->Acquire()));
  EXPECT_OK(publisher_->Acquire(kPatience));
  EXPECT_EQ(worker.get(), last_);
  RunUntilFast();
}

TEST_F(FramePathTest, NoFrameIsTornWhileOthersJoinAndLookIn) {
  Start();
  auto visits = std::async(std::launch::async, [this] {
    for (int visit = 0; visit < 20; ++visit) {
      Subscriber visitor = Join({.max_held = 3});
      const Frame frame = Must(visitor.Receive(kPatience));
      EXPECT_EQ(StampOf(frame), frame.sequence());
      EXPECT_EQ(subscriber_->stats().dropped, 0);
      EXPECT_GE(publisher_->subscriber_count(), 2);
    }
  });
  while (visits.wait_for(std::chrono::seconds(0)) != std::future_status::ready) RunUntilFast();
  visits.get();
}

}  // namespace
}  // namespace tensorbroker::test
