// How many frames a subscriber can hold, and how many can wait for it.

#include <deque>
#include <vector>

#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

class RoomTest : public StreamFixture {
 protected:
  using StreamFixture::StreamFixture;

  // Publishes and holds frames until it can hold no more, or has `count`.
  static absl::Status Fill(Publisher& publisher, Subscriber& subscriber, size_t count,
                           std::deque<Frame>& held) {
    while (held.size() < count) {
      PublishStamped(publisher, held.size());
      absl::StatusOr<Frame> frame = subscriber.Receive(kPatience);
      if (!frame.ok()) return frame.status();
      held.push_back(*std::move(frame));
    }
    return absl::OkStatus();
  }

  static void ExpectWhole(const std::deque<Frame>& held) {
    for (size_t index = 0; index < held.size(); ++index) ASSERT_EQ(StampOf(held[index]), index);
  }
};

TEST_F(RoomTest, FollowsWhatIsHeldUpAndDown) {
  Publisher publisher = CreateLarge();
  Subscriber subscriber = Join();
  const uint64_t at_first = Info().bytes();
  std::deque<Frame> held;
  ASSERT_OK(Fill(publisher, subscriber, 150, held));
  PublishUpTo(publisher, 1000, 1300);
  ExpectWhole(held);
  EXPECT_GE(Info().subscribers(0).max_held(), 150);

  held.erase(held.begin(), held.end() - 1);  // The last has a high claim word, which must move.
  EXPECT_TRUE(Eventually([&] {
    PublishUpTo(publisher, 1000, 1010);
    return Info().bytes() <= at_first + 2 * kLarge;
  }));
  PublishUpTo(publisher, 1000, 1300);
  EXPECT_EQ(StampOf(held.back()), 149);
}

TEST_F(RoomTest, AtTheLimitTheErrorSaysSoAndTheDescriptorIsQuietUntilAFrameIsDropped) {
  Publisher publisher = CreateLarge();
  for (const auto& [max_held, count, why] :
       {std::tuple{3U, 3, "its max_held"}, {0U, 256, "the most that any can"}}) {
    Subscriber subscriber = Join({.max_held = max_held});
    const int fd = subscriber.fd();
    std::deque<Frame> held;
    EXPECT_ERROR(Fill(publisher, subscriber, 1000, held), kResourceExhausted, why);
    EXPECT_EQ(held.size(), count);
    PublishStamped(publisher, 0);
    EXPECT_TRUE(FallsQuiet(subscriber));
    PublishStamped(publisher, 0);
    EXPECT_FALSE(IsReadable(fd));
    held.pop_back();
    EXPECT_TRUE(IsReadable(fd));
    EXPECT_EQ(StampOf(Must(subscriber.Receive(kAtOnce))), count);
  }
}

TEST_F(RoomTest, AnyNumberOfSmallFramesCanBeKeptAtNoCostToThePool) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  std::deque<Frame> held;
  ASSERT_OK(Fill(publisher, subscriber, 5000, held));
  ExpectWhole(held);
  EXPECT_EQ(held.back().sequence(), 5000);
  EXPECT_LE(Info().subscribers(0).max_held(), 4);
  EXPECT_EQ(StampOf(Must(Connect().Redeem(Must(held.back().Share())))), 4999);
}

TEST_F(RoomTest, ABacklogLengthensOneSubscribersQueueUntilItLeaves) {
  Publisher publisher = CreateLarge();
  Subscriber viewer = Join();
  const uint64_t at_first = Info().bytes();
  std::optional<Subscriber> recorder = Join({.backlog = 100});
  PublishUpTo(publisher, 1, 120);
  EXPECT_EQ(Counts(*recorder), std::tuple(0, 20, 100));
  EXPECT_EQ(Counts(viewer), std::tuple(0, 114, 6));
  for (uint64_t stamp = 21; stamp <= 120; ++stamp)
    ASSERT_EQ(StampOf(Must(recorder->Receive(kPatience))), stamp);
  EXPECT_EQ(StampOf(Must(viewer.Receive(kPatience))), 115);

  recorder.reset();
  EXPECT_TRUE(Eventually([&] {
    PublishUpTo(publisher, 1, 10);
    return Info().bytes() == at_first;
  }));
}

class SmallBudgetRoomTest : public RoomTest {
 protected:
  SmallBudgetRoomTest() : RoomTest({.config = "budget_mib: 32"}) {}
};

TEST_F(SmallBudgetRoomTest, AHoarderLeavesRoomForOthers) {
  Publisher publisher = CreateLarge();
  Subscriber hoarder = Join();
  std::deque<Frame> held;
  EXPECT_ERROR(Fill(publisher, hoarder, 1000, held), kResourceExhausted, "budget");
  EXPECT_THAT(held.size(), testing::AllOf(testing::Ge(48), testing::Le(64)));
  Subscriber other = Join();
  PublishStamped(publisher, 77);
  EXPECT_EQ(StampOf(Must(other.Receive(kPatience))), 77);
  ExpectWhole(held);
}

}  // namespace
}  // namespace tensorbroker::test
