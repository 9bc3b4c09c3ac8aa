// Publisher::Forward: what can be forwarded, and what arrives.

#include <cmath>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "tensorbroker/image.h"
#include "tests/integration/forward_fixture.h"

namespace tensorbroker::test {
namespace {

using ForwardTest = ForwardFixture;

// The first byte of the element at `row` and `column` of a plane.
std::byte& ByteAt(const Mapping& buffer, const TensorSpec& plane, int64_t row, int64_t column) {
  return buffer.data()[static_cast<int64_t>(plane.offset) + row * plane.strides[0] +
                       column * plane.strides[1]];
}

// Whether each plane of `crop` has the bytes that `whole` has from (x, y) on. Both are NV12.
bool IsCropOf(const TensorSet& crop, const TensorSet& whole, int64_t x, int64_t y) {
  for (size_t index = 0; index < 2; ++index) {
    const TensorSpec& part = crop.layout().tensors()[index];
    const TensorSpec& plane = whole.layout().tensors()[index];
    const Mapping ours = Must(crop.MapBuffer(part.buffer, MapMode::kRead));
    const Mapping theirs = Must(whole.MapBuffer(plane.buffer, MapMode::kRead));
    for (int64_t row = 0; row < part.shape[0]; ++row) {
      for (int64_t column = 0; column < part.shape[1]; ++column) {
        if (ByteAt(ours, part, row, column) !=
            ByteAt(theirs, plane, row + (y >> index), column + (x >> index)))
          return false;
      }
    }
  }
  return true;
}

TEST_F(ForwardTest, AReaderSeesTheCamerasOwnMemory) {
  Hop camera("camera", Of(kLarge));
  Hop gate("gate");
  Hop tracker("tracker");
  Loan loan = Must(camera.publisher.Acquire());
  Stamp(loan, 1);
  const Mapping written = Must(loan.Map(MapMode::kWrite));
  Must(camera.publisher.Publish(std::move(loan)));
  const Frame last = tracker.Forward(gate.Forward(Next(camera.subscriber)));
  EXPECT_EQ(StampOf(last), 1);
  EXPECT_EQ(last.stream_name(), "tracker");
  EXPECT_EQ(last.layout(), camera.publisher.layout());
  EXPECT_FALSE(last.writable());
  written.data()[9] = ~written.data()[9];
  EXPECT_EQ(Must(last.bytes())[9], written.data()[9]);
}

TEST_F(ForwardTest, FramesOfEverySizePassWhileTheDaemonIsStopped) {
  for (const int64_t bytes : {int64_t{64}, int64_t{4096}, int64_t{64} << 10, kLarge}) {
    Hop camera(absl::StrCat("camera", bytes), Of(bytes));
    Hop gate(absl::StrCat("gate", bytes));
    Hop tracker(absl::StrCat("tracker", bytes));
    const auto run = [&] {
      for (uint64_t stamp = 1; stamp < 100; ++stamp)
        EXPECT_EQ(StampOf(tracker.Forward(gate.Forward(camera.Publish(stamp)))), stamp);
    };
    run();
    daemon_.process().Stop();
    run();
    daemon_.process().Signal(SIGCONT);
  }
}

TEST_F(ForwardTest, MemoryIsChargedOnce) {
  constexpr int64_t kBytes = 8 << 20;
  Hop camera("camera", Of(kBytes));
  std::deque<Hop> stages;
  for (int stage = 0; stage < 4; ++stage) stages.emplace_back(absl::StrCat("stage", stage));
  // A new stream keeps its whole window at first.
  uint64_t stamp = 0;
  EXPECT_TRUE(Eventually([&] {
    Frame frame = camera.Publish(++stamp);
    for (Hop& stage : stages) frame = stage.Forward(frame);
    EXPECT_EQ(StampOf(frame), stamp);
    return stamp > 20 && daemon_.Stats().resident_bytes() < 4 * kBytes;
  }));
}

TEST_F(ForwardTest, AViewArrivesAsThatView) {
  Hop camera("camera", {.layout = LayoutOf({.dtype = DType::kUint8, .shape = {512, 512}})});
  Hop rows("rows");
  const Frame frame = camera.Publish(3, {.timestamp_ns = 77});
  const Tensor view = Must(Must(Must(frame.tensor()).Slice(0, 10, 20, 2)).Transpose({1, 0}));
  const Frame arrived = rows.Forward(view);
  const TensorSpec& spec = arrived.layout().tensors()[0];
  EXPECT_EQ(spec.shape, view.spec().shape);
  EXPECT_EQ(ByteAt(Must(arrived.Map(MapMode::kRead)), spec, 7, 3),
            Must(frame.bytes())[16 * 512 + 7]);
  EXPECT_EQ(arrived.timestamp_ns(), 77);
}

TEST_F(ForwardTest, ACropStaysAPictureAndItsRegionsMoveWithIt) {
  Hop camera("camera", {.layout = Nv12(640, 480)});
  Hop faces("faces");
  Hop eyes("eyes");
  const Frame frame = camera.Publish(5, {}, {.regions = {{.box = {110.5, 40, 8, 8}}}});
  const Frame face = faces.Forward(Must(frame.Crop({101, 50.5, 60, 40})));
  EXPECT_EQ(face.layout().image(), ImageTag({PixelFormat::kNv12, 62, 42}));
  EXPECT_TRUE(IsCropOf(face, frame, 100, 50));
  EXPECT_EQ(Must(face.metadata()).regions.at(0).box, Rectangle({10.5, -10, 8, 8}));

  const Frame eye = eyes.Forward(Must(face.Crop({-4, 10, 20, 1000})));
  EXPECT_EQ(eye.layout().image(), ImageTag({PixelFormat::kNv12, 16, 32}));
  EXPECT_TRUE(IsCropOf(eye, frame, 100, 60));
  const TensorSet dense = Must(eye.Clone());
  EXPECT_LT(dense.layout().total_bytes(), 4096);
  EXPECT_TRUE(IsCropOf(dense, frame, 100, 60));

  EXPECT_ERROR(frame.Crop({640, 0, 10, 10}), kOutOfRange, "640");
  EXPECT_ERROR(frame.Crop({NAN, 0, 10, 10}), kInvalidArgument, "finite");
}

TEST_F(ForwardTest, APictureGetsTensorsAndMetadataBesideIt) {
  Hop camera("camera", {.layout = Nv12(640, 480)});
  Hop detector("detector");
  Hop tracker("tracker");
  const RegionOfInterest motion{.label = "motion"};
  const RegionOfInterest cat{.label = "cat", .box = {-1.5, 2, 3, 4}, .score = 0.75, .class_id = 15};
  for (const int64_t bytes : {int64_t{64}, kLarge}) {
    const Frame frame = camera.Publish(bytes, {}, {.regions = {motion}});
    TensorSpec mask = Bytes(bytes);
    mask.name = "mask";
    Loan loan = Must(detector.publisher.Acquire(Must(Layout::Create(LayoutOf(mask)))));
    Stamp(loan, 9);
    const Frame last = tracker.Forward(
        detector.Forward(frame, {.metadata = {.regions = {cat}}, .tensors = &loan}));
    EXPECT_FALSE(loan);
    EXPECT_EQ(last.layout().image(), frame.layout().image());
    EXPECT_TRUE(IsCropOf(last, frame, 0, 0));
    EXPECT_EQ(StampOf(Must(Must(last.tensor("mask")).Clone())), 9);
    EXPECT_EQ(Must(last.metadata()).regions, std::vector({motion, cat}));
    EXPECT_EQ(Must(tracker.Forward(frame, {.keep_metadata = false}).metadata()).size(), 0);
  }
}

TEST_F(ForwardTest, OneFrameCarriesAStereoPair) {
  Hop left("left", Of(kLarge));
  Hop right("right", Of(2 * kLarge));
  Hop pairs("pairs");
  Hop later("later");
  const std::vector eyes = {left.Publish(1, {.timestamp_ns = 5}), right.Publish(2)};
  const Frame pair = later.Forward(pairs.Forward(eyes));
  ASSERT_EQ(pair.layout().parts().size(), 2);
  EXPECT_EQ(StampOf(Must(pair.part(0))), 1);
  EXPECT_EQ(StampOf(Must(pair.part(1))), 2);
  EXPECT_EQ(pair.timestamp_ns(), 5);
  EXPECT_EQ(pair.sources(), std::vector({eyes[0].id(), eyes[1].id()}));
  EXPECT_ERROR(pair.part(2), kNotFound, "2");
}

TEST_F(ForwardTest, OneFrameCarriesTheCropsOfAllDetections) {
  Hop camera("camera", {.layout = Nv12(640, 480)});
  Hop crops("crops");
  for (const size_t count : {size_t{5}, size_t{0}, kMaxParts, size_t{1}}) {
    const Frame frame = camera.Publish(count);
    std::vector<Frame> parts;
    parts.reserve(count);
    for (size_t index = 0; index < count; ++index)
      parts.push_back(Must(frame.Crop({2.0 * static_cast<double>(index), 6, 10, 12})));
    const Frame arrived = crops.Forward(parts, {.source = frame});
    ASSERT_EQ(arrived.layout().parts().size(), count);
    EXPECT_EQ(arrived.timestamp_ns(), frame.timestamp_ns());
    for (size_t index = 0; index < count; ++index) {
      const PartSpec& part = arrived.layout().parts()[index];
      EXPECT_EQ(part.x, 2 * index);
      EXPECT_TRUE(IsCropOf(Must(arrived.part(index)), frame, part.x, 6));
    }
  }
}

TEST_F(ForwardTest, AForwardedFrameCanBeSharedAndBound) {
  Hop camera("camera", Of(kLarge));
  Hop gate("gate");
  const std::string ticket = Must(gate.Forward(camera.Publish(1)).Share());
  Must(gate.Forward(camera.Publish(2)).Bind("kept"));
  for (uint64_t stamp = 3; stamp < 50; ++stamp) gate.Forward(camera.Publish(stamp));
  EXPECT_EQ(StampOf(Must(Connect().Redeem(ticket))), 1);
  EXPECT_EQ(StampOf(Must(Connect().Open("kept"))), 2);
}

TEST_F(ForwardTest, EveryWayOfReceivingGetsIt) {
  Hop camera("camera", Of(kLarge));
  Publisher gate = Must(Connect().CreateStream("gates/1", {.depth = 3}));
  Subscriber polled = Join({}, "gates/1");
  Subscriber latest = Join({.delivery = Delivery::kLatest}, "gates/1");
  PrefixSubscriber all = Must(Connect().SubscribeAll("gates/"));
  Must(gate.WaitForSubscribers(3, kPatience));
  EXPECT_TRUE(FallsQuiet(polled));
  for (int64_t stamp = 1; stamp <= 3; ++stamp)
    Must(gate.Forward(camera.Publish(stamp, {.timestamp_ns = 10 * stamp})));
  for (uint64_t stamp = 4; stamp < 30; ++stamp) camera.Publish(stamp);

  EXPECT_TRUE(IsReadable(polled.fd()));
  EXPECT_EQ(StampOf(Must(polled.Receive(kAtOnce))), 1);
  EXPECT_EQ(StampOf(Next(latest)), 3);
  EXPECT_EQ(StampOf(Must(all.Receive(kPatience))), 1);
  EXPECT_EQ(StampOf(Must(Join({.history = 2}, "gates/1").Receive(kAtOnce))), 2);
  EXPECT_EQ(StampOf(Must(Join({}, "gates/1").Take(1))), 1);
  EXPECT_EQ(StampOf(Must(Join({}, "gates/1").TakeNearest(22))), 2);
  EXPECT_EQ(camera.publisher.subscriber_count(), 1);
}

TEST_F(ForwardTest, AReaderKeepsAsManyAsItLikes) {
  Hop camera("camera", Of(kLarge));
  Hop gate("gate");
  std::deque<Frame> kept;
  for (uint64_t stamp = 1; stamp <= 150; ++stamp)
    kept.push_back(gate.Forward(camera.Publish(stamp)));
  for (const Frame& frame : kept) ASSERT_EQ(StampOf(frame), frame.sequence());
}

TEST_F(ForwardTest, ThreadsShareAForwarderAndItsReader) {
  constexpr uint64_t kEach = 300;
  Hop all("all", {.allow_lossless = true}, {.delivery = Delivery::kLossless});
  std::deque<Hop> cameras;
  std::vector<std::jthread> threads;
  for (uint64_t index = 0; index < 4; ++index) {
    threads.emplace_back([&all, &camera = cameras.emplace_back(absl::StrCat(index), Of(kLarge))] {
      for (int64_t stamp = 1; std::cmp_less_equal(stamp, kEach); ++stamp) {
        Must(all.publisher.Forward(camera.Publish(stamp, {.timestamp_ns = stamp}),
                                   {.timeout = kPatience}));
      }
    });
    threads.emplace_back([&all] {
      for (uint64_t count = 0; count < kEach; ++count) {
        const Frame frame = Next(all.subscriber);
        EXPECT_EQ(StampOf(frame), frame.timestamp_ns());
      }
    });
  }
}

TEST_F(ForwardTest, WhatCannotBeForwardedIsRefusedAndNothingIsLost) {
  Hop camera("camera", Of(kLarge));
  Hop gate("gate");
  const Frame frame = camera.Publish(1);
  const Frame clone = Must(Frame::From(Must(frame.Clone())));
  EXPECT_ERROR(gate.publisher.Forward(clone), kInvalidArgument, "clone");
  EXPECT_ERROR(gate.publisher.Forward(std::vector(kMaxParts + 1, frame)), kInvalidArgument, "256");
  EXPECT_ERROR(gate.publisher.Acquire(), kFailedPrecondition, "layout");
  Loan foreign = Must(camera.publisher.Acquire());
  EXPECT_ERROR(gate.publisher.Forward(frame, {.tensors = &foreign}), kInvalidArgument, "loan");
  EXPECT_TRUE(foreign);
  std::vector<Frame> many;
  many.reserve(kMaxBuffers + 1);
  for (size_t stamp = 0; stamp <= kMaxBuffers; ++stamp) many.push_back(camera.Publish(stamp));
  EXPECT_ERROR(gate.publisher.Forward(many), kInvalidArgument, "16");

  const Frame arrived = gate.Forward(frame);
  EXPECT_EQ(arrived.sequence(), 1);
  EXPECT_EQ(StampOf(arrived), 1);
}

TEST_F(ForwardTest, AStreamForwardsFromALimitedNumberOfOthers) {
  Hop all("all");
  std::deque<Hop> cameras;
  for (size_t index = 0; index < kMaxUpstreams; ++index) {
    Hop& camera = cameras.emplace_back(absl::StrCat("camera", index), Of(kLarge));
    ASSERT_EQ(StampOf(all.Forward(camera.Publish(index))), index);
  }
  Hop another("another", Of(kLarge));
  EXPECT_ERROR(all.publisher.Forward(another.Publish(1)), kResourceExhausted, "64");
  EXPECT_EQ(StampOf(all.Forward(cameras.front().Publish(2))), 2);
}

TEST_F(ForwardTest, ACycleEndsAtTheLimitOfHops) {
  Hop loop("loop", Of(kLarge));
  Frame frame = loop.Publish(7);
  for (int hop = 0; hop < 32; ++hop) frame = loop.Forward(frame);
  EXPECT_EQ(StampOf(frame), 7);
  EXPECT_ERROR(loop.publisher.Forward(frame), kInvalidArgument, "cycle");
}

}  // namespace
}  // namespace tensorbroker::test
