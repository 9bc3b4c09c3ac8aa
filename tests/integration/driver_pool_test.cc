// Publisher::Import: a pool of buffers that a driver reveals one by one, and picks from.

#include <optional>

#include "tests/integration/driver_buffer.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

class DriverPoolTest : public StreamFixture {
 protected:
  using StreamFixture::StreamFixture;

  void ExpectToRun(Publisher& publisher, Subscriber& subscriber, int frames = 30) {
    for (int frame = 0; frame < frames; ++frame) {
      ++last_;
      buffers_[last_ % buffers_.size()].Publish(publisher, last_);
      ASSERT_EQ(NextStamp(subscriber), last_);
    }
  }
  bool HasOnlyTheDriversBuffers() {
    return Eventually([this] { return daemon_.Stats().buffers() == buffers_.size(); });
  }

  std::array<DriverBuffer, 5> buffers_;
  uint64_t last_ = 0;
};

TEST_F(DriverPoolTest, EachBufferIsImportedOnceAndReplacesThePool) {
  for (const uint32_t slots : {0, 8}) {
    Publisher publisher = Create(absl::StrCat(slots), {.depth = 2, .slots = slots});
    Subscriber subscriber = Join({}, absl::StrCat(slots));
    ExpectToRun(publisher, subscriber);
    EXPECT_TRUE(HasOnlyTheDriversBuffers());
    EXPECT_EQ(daemon_.Streams().streams(0).slots(), buffers_.size());
    EXPECT_EQ(Must(subscriber.Take(30)).memory(), "imported:memfd");
  }
}

TEST_F(DriverPoolTest, ABufferGoesBackOnlyAfterTheWindowAndItsLastReader) {
  Publisher publisher = Create("s", {.depth = 2});
  Subscriber first = Join();
  Subscriber second = Join();
  buffers_[0].Publish(publisher, 1);
  std::optional<Frame> early = Must(first.Receive(kPatience));
  std::optional<Frame> late = Must(second.Receive(kPatience));
  for (const int next : {1, 2, 3}) buffers_[next].Publish(publisher, 0);
  EXPECT_EQ(publisher.ReleaseImports(), 3);
  EXPECT_FALSE(buffers_[1].out());
  early.reset();
  EXPECT_ERROR(buffers_[0].LendTo(publisher), kFailedPrecondition, "still has a frame");
  EXPECT_TRUE(buffers_[0].out());
  late.reset();
  EXPECT_EQ(publisher.ReleaseImports(), 2);
  EXPECT_FALSE(buffers_[0].out());

  ASSERT_OK(buffers_[0].LendTo(publisher));  // The loan is dropped.
  EXPECT_EQ(publisher.ReleaseImports(), 2);
}

TEST_F(DriverPoolTest, SubscribersComeAndGoAndThePoolStays) {
  Publisher publisher = Create("s", {.depth = 2});
  Subscriber subscriber = Join();
  ExpectToRun(publisher, subscriber);
  EXPECT_EQ(StampOf(Must(Join({.max_held = 100, .history = 1}).Receive(kPatience))), last_);
  ExpectToRun(publisher, subscriber);
  EXPECT_TRUE(HasOnlyTheDriversBuffers());
}

TEST_F(DriverPoolTest, TheLayoutChangesAndSetLayoutGoesBackToTheDaemonsMemory) {
  Publisher publisher = Create("s", {.depth = 2});
  Subscriber subscriber = Join();
  ExpectToRun(publisher, subscriber);
  buffers_[1].Publish(publisher, 7, /*bytes=*/64);
  const Frame small = Must(subscriber.Receive(kPatience));
  EXPECT_EQ(small.layout().total_bytes(), 64);

  EXPECT_ERROR(publisher.Acquire(), kFailedPrecondition, "SetLayout");
  ASSERT_OK(publisher.SetLayout(LayoutOf(Bytes(64))));
  PublishUpTo(publisher, 100, 200);
  EXPECT_EQ(Must(subscriber.Receive(kPatience)).memory(), "shm");
  EXPECT_EQ(StampOf(small), 7);
  EXPECT_EQ(publisher.ReleaseImports(), 1);
}

TEST_F(DriverPoolTest, ADriverThatNeverUsesABufferTwicePinsOnlySoMany) {
  Publisher publisher = Create("s", {.depth = 2});
  Subscriber subscriber = Join();
  for (uint64_t stamp = 0; stamp < 200; ++stamp) {
    DriverBuffer().Publish(publisher, stamp);
    ASSERT_EQ(NextStamp(subscriber), stamp);
  }
  EXPECT_TRUE(Eventually([this] { return daemon_.Stats().buffers() == 65; }));
}

TEST_F(DriverPoolTest, BadMemoryIsRefusedAndThePoolStays) {
  Publisher publisher = Create();
  const Layout layout = publisher.layout();
  const UniqueFd unsealed(memfd_create("loose", MFD_CLOEXEC));
  EXPECT_ERROR(publisher.Import(layout, {unsealed.get()}, nullptr), kInvalidArgument,
               "F_SEAL_SHRINK");
  EXPECT_ERROR(publisher.Import(layout, {-1}, nullptr), kInvalidArgument, "not open");
  EXPECT_ERROR(publisher.Import(layout, {}, nullptr), kInvalidArgument, "0 descriptors");
  EXPECT_ERROR(buffers_[0].LendTo(publisher, 4097), kInvalidArgument, "needs 4097");
  EXPECT_FALSE(buffers_[0].out());
  EXPECT_OK(publisher.Acquire());
}

TEST_F(DriverPoolTest, ItHealsAndAnotherPublisherTakesItOver) {
  std::optional<Publisher> publisher = Create("s", {.depth = 2});
  Subscriber subscriber = Join();
  ExpectToRun(*publisher, subscriber, 3);
  daemon_.Kill();
  daemon_.Start();
  EXPECT_EQ(StampOf(Must(Join({.history = 1}).Receive(kPatience))), last_);
  ExpectToRun(*publisher, subscriber);
  EXPECT_TRUE(HasOnlyTheDriversBuffers());

  publisher.reset();
  publisher = Create("s", {.depth = 2});
  PublishStamped(*publisher, 999);
  EXPECT_EQ(NextStamp(subscriber), 999);
}

class StoredDriverPoolTest : public DriverPoolTest {
 protected:
  StoredDriverPoolTest() : DriverPoolTest({.store_size = 256}) {}
};

TEST_F(StoredDriverPoolTest, ItSurvivesARestartHalfImported) {
  Publisher publisher = Create("s", {.depth = 2, .slots = 8});
  Subscriber subscriber = Join();
  ExpectToRun(publisher, subscriber, 3);
  daemon_.Kill();
  daemon_.Start();
  ExpectToRun(publisher, subscriber);
  EXPECT_FALSE(publisher.orphaned());
  EXPECT_TRUE(HasOnlyTheDriversBuffers());
}

}  // namespace
}  // namespace tensorbroker::test
