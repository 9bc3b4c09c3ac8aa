// A frame's time, sources, user data and metadata, and where they go with it.

#include <vector>

#include "tests/integration/forward_fixture.h"

namespace tensorbroker::test {
namespace {

class StoryTest : public ForwardFixture {
 protected:
  StoryTest() : ForwardFixture({.store_size = 256}) {}
};

TEST_F(StoryTest, ATimeIsGivenOrInheritedOrThePresent) {
  Hop camera("camera", Of(64));
  Hop result("result", Of(64));
  const int64_t before = MonotonicNanos();
  const Frame frame = camera.Publish(1);
  EXPECT_GE(frame.timestamp_ns(), before);
  EXPECT_LE(frame.timestamp_ns(), MonotonicNanos());
  EXPECT_EQ(camera.Publish(2, {.timestamp_ns = 0}).timestamp_ns(), 0);
  EXPECT_EQ(result.Publish(1, {.source = frame}).timestamp_ns(), frame.timestamp_ns());
  EXPECT_GT(result.Publish(2, {.source = frame.id()}).timestamp_ns(), frame.timestamp_ns());
  EXPECT_EQ(result.Publish(3, {.timestamp_ns = 4, .source = frame}).timestamp_ns(), 4);
}

TEST_F(StoryTest, AFrameHasSeveralSourcesUpToALimit) {
  Hop camera("camera", Of(64));
  Hop result("result", Of(64));
  Sources sources;
  std::vector<FrameId> ids;
  for (size_t index = 0; index < kMaxSources; ++index) {
    const Frame frame = camera.Publish(index, {.timestamp_ns = 100 + static_cast<int64_t>(index)});
    sources.Add(frame);
    sources.Add(frame);
    ids.push_back(frame.id());
  }
  const Frame made = result.Publish(1, {.source = sources});
  EXPECT_EQ(made.sources(), ids);
  EXPECT_EQ(made.source(), ids.front());
  EXPECT_EQ(made.timestamp_ns(), 100);
  EXPECT_TRUE(result.Publish(2).sources().empty());

  sources.Add(made);
  EXPECT_ERROR(result.publisher.Publish(Must(result.publisher.Acquire()), {.source = sources}),
               kInvalidArgument, "64");
}

TEST_F(StoryTest, ItGoesWhereverTheFrameGoes) {
  const FrameMetadata metadata{.regions = {{.label = "cat", .score = 0.5, .class_id = 0}}};
  Sources sources(1, 2);
  sources.Add(FrameId{3, 4});
  const auto expect_kept = [&](const auto& set) {
    const Frame frame = Must(Frame::From(set));
    EXPECT_EQ(StampOf(frame), 6);
    EXPECT_EQ(frame.timestamp_ns(), -9);
    EXPECT_EQ(frame.sources(), std::vector<FrameId>({{1, 2}, {3, 4}}));
    EXPECT_EQ(frame.user_data(), "note");
    EXPECT_EQ(Must(frame.metadata()), metadata);
  };
  for (const int64_t bytes : {int64_t{64}, kLarge}) {
    Hop camera(absl::StrCat("camera", bytes), Of(bytes));
    Hop gate(absl::StrCat("gate", bytes));
    const Frame first =
        camera.Publish(6, {.timestamp_ns = -9, .source = sources, .user_data = "note"}, metadata);
    for (const Frame& frame : {gate.Forward(first), first}) {
      expect_kept(frame);
      expect_kept(Must(frame.Clone()));
      expect_kept(Must(Must(frame.tensor()).Clone()));
      expect_kept(Must(Connect().Redeem(Must(frame.Share()))));
      Must(frame.Bind("kept"));
      expect_kept(Must(Connect().OpenSet("kept")));
    }
  }
  daemon_.Kill();
  daemon_.Start();
  expect_kept(Must(Connect().OpenSet("kept")));
  EXPECT_ERROR(Frame::From(Must(TensorSet::CreateLocal(Of(8).layout))), kFailedPrecondition,
               "frame");
}

TEST_F(StoryTest, AForwarderMayChangeIt) {
  Hop camera("camera", Of(kLarge));
  Hop gate("gate");
  Hop tracker("tracker");
  const Frame frame = camera.Publish(1, {.user_data = "old"});
  EXPECT_EQ(tracker.Forward(gate.Forward(frame)).source(), frame.id());
  const Frame changed = gate.Forward(frame, {.timestamp_ns = 3, .source = {5, 6}, .user_data = ""});
  EXPECT_EQ(changed.timestamp_ns(), 3);
  EXPECT_EQ(changed.source(), FrameId({5, 6}));
  EXPECT_EQ(changed.user_data(), "");
}

}  // namespace
}  // namespace tensorbroker::test
