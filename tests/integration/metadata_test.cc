// A frame's regions, crop and reference timestamps.

#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

using MetadataTest = StreamFixture;

FrameMetadata Detections(size_t count) {
  FrameMetadata metadata;
  for (uint32_t index = 0; index < count; ++index) {
    metadata.regions.push_back({"person",
                                {static_cast<double>(index), 2, 3, UINT32_MAX},
                                static_cast<int32_t>(index),
                                -1,
                                {"a", ""}});
  }
  return metadata;
}

void PublishWith(Publisher& publisher, const FrameMetadata& metadata) {
  Loan loan = Must(publisher.Acquire());
  Must(loan.SetMetadata(metadata));
  Must(publisher.Publish(std::move(loan)));
}

TEST_F(MetadataTest, ItStaysWithItsFrameAndNoLaterOneHasIt) {
  Publisher publisher = Create("s", {.metadata_bytes = 16 << 10});
  Subscriber subscriber = Join();
  FrameMetadata full = Detections(253);
  full.crop = Rectangle();
  full.timestamps = {{"timestamp/x-ntp", UINT64_MAX}, {"ptp", 0, 0}};
  PublishWith(publisher, full);
  const Frame held = Must(subscriber.Receive(kAtOnce));
  for (uint64_t stamp = 1; stamp < 400; ++stamp) {
    const bool has = stamp % 37 == 0;
    has ? PublishWith(publisher, Detections(2)) : void(PublishStamped(publisher, stamp));
    ASSERT_TRUE(Must(Must(subscriber.Receive(kAtOnce)).metadata()) == Detections(has ? 2 : 0))
        << stamp;
  }
  EXPECT_TRUE(Must(held.metadata()) == full);
}

TEST_F(MetadataTest, ALoanThatIsDroppedLeavesNone) {
  Publisher publisher = Create("s", {.loans = 1, .metadata_bytes = 100});
  Subscriber subscriber = Join();
  ASSERT_OK(Must(publisher.Acquire()).SetMetadata(Detections(1)));
  PublishStamped(publisher, 1);
  EXPECT_EQ(Must(Must(subscriber.Receive(kAtOnce)).metadata()).size(), 0);
}

TEST_F(MetadataTest, NeedsNoOptionAndMayOutgrowOne) {
  for (const uint32_t bytes : {0, 100}) {
    const std::string name = std::to_string(bytes);
    Publisher publisher = Create(name, {.metadata_bytes = bytes});
    Subscriber subscriber = Join({}, name);
    std::vector<std::pair<int, Frame>> held;
    for (const int regions : {1, 9, 0, 256, 2}) {
      Loan loan = Must(publisher.Acquire());
      ASSERT_OK(loan.SetMetadata(Detections(regions)));
      Must(publisher.Publish(std::move(loan)));
      held.emplace_back(regions, Must(subscriber.Receive(kPatience)));
    }
    for (const auto& [regions, frame] : held)
      EXPECT_TRUE(Must(frame.metadata()) == Detections(regions)) << regions;
  }
}

TEST_F(MetadataTest, OneFramesNeedReservesRoomForOnlyItsNeighbours) {
  Publisher publisher = Create("s", {.depth = 1000});
  const uint64_t before = daemon_.Stats().charged_bytes();
  ASSERT_OK(Must(publisher.Acquire()).SetMetadata(Detections(256)));
  EXPECT_LT(daemon_.Stats().charged_bytes() - before, 4 << 20);
}

TEST_F(MetadataTest, EachLimitIsNamedAndLeavesWhatTheLoanHad) {
  Publisher publisher = Create("s", {.metadata_bytes = 100});
  Subscriber subscriber = Join();
  Loan loan = Must(publisher.Acquire());
  ASSERT_OK(loan.SetMetadata(Detections(1)));
  EXPECT_ERROR(loan.SetMetadata(Detections(257)), kInvalidArgument, "the limit is 256");
  EXPECT_ERROR(loan.SetMetadata({.regions = {{.label = "\x1b[2J"}}}), kInvalidArgument, "UTF-8");
  Must(publisher.Publish(std::move(loan)));
  EXPECT_TRUE(Must(Must(subscriber.Receive(kAtOnce)).metadata()) == Detections(1));

  EXPECT_ERROR(Connect().CreateStream(
                   "large", {.layout = LayoutOf(Bytes(1)), .metadata_bytes = (256 << 10) + 1}),
               kInvalidArgument, "262144");
}

TEST_F(MetadataTest, ItsRoomOutlastsATakeoverAndHealing) {
  std::optional<Publisher> publisher = Create("s", {.metadata_bytes = 100});
  const Subscriber keeper = Join();
  publisher.reset();
  publisher = Create();
  PublishWith(*publisher, Detections(2));
  daemon_.Kill();
  daemon_.Start();
  EXPECT_TRUE(Must(Must(Join({.history = 1}).Receive(kPatience)).metadata()) == Detections(2));
}

}  // namespace
}  // namespace tensorbroker::test
