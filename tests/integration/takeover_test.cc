// A publisher that takes a stream over with other options than the last one had.

#include <optional>

#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

using TakeoverTest = StreamFixture;

TEST_F(TakeoverTest, ItsOptionsWinAndSubscribersLoseNothing) {
  std::optional<Publisher> publisher = CreateLarge("s", {.depth = 3, .loans = 1});
  Subscriber subscriber = Join({.backlog = 30});
  const uint64_t id = publisher->stream_id();
  PublishUpTo(*publisher, 1, 4);
  const Frame old = Must(subscriber.Receive(kAtOnce));
  uint64_t last = 4;
  for (const StreamOptions& options :
       {StreamOptions{.depth = 20, .loans = 4}, {.depth = 2, .slots = 64}, {.loans = 1}}) {
    publisher.reset();
    publisher = Create("s", options);
    EXPECT_EQ(publisher->stream_id(), id);
    EXPECT_EQ(Info().geometry().depth(), options.depth != 0 ? options.depth : 6);
    EXPECT_EQ(Info().geometry().loans(), options.loans);
    PublishUpTo(*publisher, last + 1, last + 5);
    last += 5;
  }
  for (uint64_t stamp = 2; stamp <= last; ++stamp) ASSERT_EQ(NextStamp(subscriber), stamp);
  EXPECT_EQ(Counts(subscriber), std::tuple(last, 0, 0));
  EXPECT_EQ(StampOf(old), 1);
}

TEST_F(TakeoverTest, TheOldMemoryGoesWithItsLastFrame) {
  std::optional<Publisher> publisher = CreateLarge();
  Subscriber subscriber = Join();
  PublishStamped(*publisher, 1);
  std::optional<Frame> old = Must(subscriber.Receive(kAtOnce));
  publisher.reset();
  publisher = Create("s", {.depth = 2});
  PublishStamped(*publisher, 2);
  EXPECT_EQ(NextStamp(subscriber), 2);
  EXPECT_GE(Info().retired_bytes(), kLarge);
  EXPECT_EQ(StampOf(*old), 1);
  old.reset();
  EXPECT_TRUE(Eventually([&] { return Info().retired_bytes() == 0; }));
}

TEST_F(TakeoverTest, ASubscriberThatItDoesNotAllowIsToldWhyAndGetsNoMore) {
  std::optional<Publisher> publisher = Create("s", {.allow_lossless = true});
  Subscriber lossless = Join({.delivery = Delivery::kLossless});
  Subscriber queue = Join();
  PublishStamped(*publisher, 1);
  publisher.reset();
  publisher = Create();
  PublishUpTo(*publisher, 2, 3);
  for (uint64_t stamp = 1; stamp <= 3; ++stamp) EXPECT_EQ(NextStamp(queue), stamp);
  EXPECT_EQ(NextStamp(lossless), 1);
  absl::Status why;
  EXPECT_TRUE(Eventually([&] {
    why = lossless.Receive(absl::Milliseconds(50)).status();
    EXPECT_FALSE(why.ok());
    return absl::IsFailedPrecondition(why);
  }));
  EXPECT_ERROR(why, kFailedPrecondition, "lossless");
}

TEST_F(TakeoverTest, RoomThatIsNotInUseShutsNobodyOut) {
  std::optional<Publisher> publisher = CreateLarge();
  Subscriber subscriber = Join();
  PublishUpTo(*publisher, 1, 3);
  for (std::vector<Frame> held; held.size() < 3;)
    held.push_back(Must(subscriber.Receive(kPatience)));
  publisher.reset();
  publisher = CreateLarge("s", {.slots = 10});
  PublishStamped(*publisher, 4);
  EXPECT_EQ(NextStamp(subscriber), 4);
}

TEST_F(TakeoverTest, AHundredInARowLeaveASleepingSubscriberItsCounts) {
  std::optional<Publisher> publisher = Create();
  Subscriber subscriber = Join();
  for (uint32_t stamp = 1; stamp <= 100; ++stamp) {
    publisher.reset();
    publisher = Create("s", {.depth = 2 + stamp % 2});
    PublishStamped(*publisher, stamp);
  }
  for (uint64_t last = 0; last < 100;) {
    const uint64_t stamp = NextStamp(subscriber);
    ASSERT_GT(stamp, std::exchange(last, stamp));
  }
  const auto [delivered, dropped, pending] = Counts(subscriber);
  EXPECT_EQ(std::pair(delivered + dropped, pending), std::pair(100, 0));
}

class SmallBudgetTakeoverTest : public StreamFixture {
 protected:
  SmallBudgetTakeoverTest() : StreamFixture({.config = "budget_mib: 32"}) {}
};

TEST_F(SmallBudgetTakeoverTest, ABacklogThatNoLongerFitsRefusesItsSubscriberAndNotThePublisher) {
  std::optional<Publisher> publisher = Create();
  Subscriber recorder = Join({.backlog = 1000});
  Subscriber viewer = Join();
  publisher.reset();
  publisher = CreateLarge();
  PublishStamped(*publisher, 1);
  EXPECT_EQ(NextStamp(viewer), 1);
  EXPECT_TRUE(
      Eventually([&] { return absl::IsResourceExhausted(recorder.Receive(kAtOnce).status()); }));
}

}  // namespace
}  // namespace tensorbroker::test
