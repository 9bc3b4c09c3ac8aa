// ReceiveBatch, on subscribers.

#include <vector>

#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

namespace {

using BatchTest = StreamFixture;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

std::vector<uint64_t> StampsOf(absl::StatusOr<std::vector<Frame>> batch) {
  std::vector<uint64_t> stamps;
  for (const Frame& frame : Must(std::move(batch))) stamps.push_back(StampOf(frame));
  return stamps;
}

TEST_F(BatchTest, ItEndsWhenItIsFullOrHasWaited) {
  Publisher publisher = CreateLarge();
  Subscriber subscriber = Join();
  EXPECT_ERROR(subscriber.ReceiveBatch(0, kAtOnce), kInvalidArgument, "from 1 to");
  EXPECT_ERROR(subscriber.ReceiveBatch(4, kPatience, kAtOnce), kDeadlineExceeded, "no new frame");
  PublishUpTo(publisher, 1, 6);
  EXPECT_THAT(StampsOf(subscriber.ReceiveBatch(4, absl::InfiniteDuration())),
              ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(StampsOf(subscriber.ReceiveBatch(4, absl::Milliseconds(5))), ElementsAre(5, 6));
}

TEST_F(BatchTest, ItEndsWhenNoMoreCanBeHeld) {
  Publisher publisher = CreateLarge();
  Subscriber subscriber = Join({.max_held = 2});
  PublishUpTo(publisher, 1, 3);
  EXPECT_THAT(StampsOf(subscriber.ReceiveBatch(8, absl::InfiniteDuration())), ElementsAre(1, 2));
  EXPECT_THAT(StampsOf(subscriber.ReceiveBatch(8, kAtOnce)), ElementsAre(3));
}

TEST_F(BatchTest, TheEndOfAStreamComesAfterItsLastBatch) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  PublishUpTo(publisher, 1, 2);
  ASSERT_OK(publisher.End());
  EXPECT_THAT(StampsOf(subscriber.ReceiveBatch(8, absl::InfiniteDuration())), ElementsAre(1, 2));
  EXPECT_TRUE(IsReadable(subscriber.fd()));
  EXPECT_ERROR(subscriber.ReceiveBatch(8, kAtOnce), kOutOfRange, "ended");
}

TEST_F(BatchTest, APrefixGivesAllFramesOrTheNewestOfEachStream) {
  Publisher left = CreateLarge("camera/left");
  Publisher right = CreateLarge("camera/right");
  PrefixSubscriber cameras = Must(Connect().SubscribeAll("camera/"));
  const auto newest = [&](size_t most, absl::Duration wait) {
    return StampsOf(cameras.ReceiveBatch(most, wait, kPatience, Batch::kNewestOfEach));
  };
  PublishUpTo(left, 1, 3);
  PublishUpTo(right, 11, 12);
  EXPECT_THAT(StampsOf(cameras.ReceiveBatch(5, kPatience)), UnorderedElementsAre(1, 2, 3, 11, 12));
  PublishUpTo(left, 4, 8);
  PublishUpTo(right, 13, 14);
  EXPECT_THAT(newest(8, absl::InfiniteDuration()), UnorderedElementsAre(8, 14));
  PublishUpTo(left, 9, 10);
  EXPECT_THAT(newest(8, absl::Milliseconds(5)), ElementsAre(10));
  EXPECT_EQ(cameras.stats().pending, 0);
}

}  // namespace

}  // namespace tensorbroker::test
