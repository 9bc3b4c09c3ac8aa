// The promises that hold along a chain of forwarders.

#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "tests/integration/driver_buffer.h"
#include "tests/integration/forward_fixture.h"

namespace tensorbroker::test {
namespace {

constexpr uid_t kStageUser = 61101;
constexpr uid_t kViewerUser = 61102;

// Forwards stream args[0] to stream args[1], and says the stamp of each frame.
TB_ROLE(Relay) {
  Subscriber from = Must(Connect().Subscribe(args[0]));
  Publisher to = Must(Connect().CreateStream(
      args[1], {.permissions = {.readers = {.users = {kViewerUser}}}, .wait = kPatience}));
  Say("ready");
  while (true) {
    absl::StatusOr<Frame> frame = from.Receive(kPatience);
    if (!frame.ok()) continue;
    const uint64_t stamp = StampOf(*frame);
    Must(to.Forward(*frame));
    frame = absl::CancelledError();
    Say(std::to_string(stamp));
  }
}

// Says the stamp of each frame of stream args[0], or why there is none.
TB_ROLE(View) {
  Subscriber subscriber = Must(Connect().Subscribe(args[0]));
  Say("ready");
  while (true) {
    const absl::StatusOr<Frame> frame = subscriber.Receive(kPatience);
    Say(frame.ok() ? std::to_string(StampOf(*frame))
                   : absl::StatusCodeToString(frame.status().code()));
  }
}

Process Start(const std::string& role, const Args& args, const SpawnOptions& options = {}) {
  Process process = Spawn(role, args, options);
  EXPECT_EQ(process.ReadLine(), "ready");
  return process;
}

// A camera in this process, and two forwarders, each in its own, of which "b" is the last.
struct Chain {
  explicit Chain(const StreamOptions& options)
      : camera(Must(Connect().CreateStream("camera", options))) {}

  void Send(uint64_t stamp) {
    PublishStamped(camera, stamp);
    EXPECT_EQ(first.ReadLine(), std::to_string(stamp));
    EXPECT_EQ(second.ReadLine(), std::to_string(stamp));
  }
  // Writes each slot that is free many times.
  void Overwrite() {
    for (uint64_t stamp = 1000; stamp < 1100; ++stamp) PublishStamped(camera, stamp);
  }

  Publisher camera;
  Process first = Start("Relay", {"camera", "a"});
  Process second = Start("Relay", {"a", "b"});
};

class ForwardChainTest : public ForwardFixture {
 protected:
  using ForwardFixture::ForwardFixture;

  // Returns once the daemon has seen it.
  void Kill(Process& process) const {
    const uint64_t clients = daemon_.Stats().clients();
    process.Kill();
    ASSERT_TRUE(Eventually([&] { return daemon_.Stats().clients() < clients; }));
  }
};

TEST_F(ForwardChainTest, AHeldFrameOutlivesEveryStageBeforeIt) {
  Chain chain(Of(kLarge));
  Subscriber reader = Join({}, "b");
  chain.Send(1);
  const Frame held = Next(reader);
  Kill(chain.first);
  chain.Overwrite();
  EXPECT_EQ(StampOf(held), 1);
  Kill(chain.second);
  chain.Overwrite();
  {
    const Publisher gone = std::move(chain.camera);
  }
  chain.camera = CreateLarge("camera");
  chain.Overwrite();
  EXPECT_EQ(StampOf(held), 1);
}

TEST_F(ForwardChainTest, FramesThatWaitOutliveTheirForwarders) {
  Chain chain(Of(kLarge));
  Subscriber reader = Join({}, "b");
  for (uint64_t stamp = 1; stamp <= 3; ++stamp) chain.Send(stamp);
  Kill(chain.first);
  Kill(chain.second);
  chain.Overwrite();
  for (uint64_t stamp = 1; stamp <= 3; ++stamp) EXPECT_EQ(StampOf(Next(reader)), stamp);
  EXPECT_ERROR(reader.Receive(kPatience), kUnavailable, "\"b\"");
}

TEST_F(ForwardChainTest, FramesThatWaitOutliveTheirPublisherObject) {
  Hop camera("camera", Of(kLarge));
  std::optional<Publisher> gate = Must(Connect().CreateStream("gate"));
  Subscriber reader = Join({}, "gate");
  for (uint64_t stamp = 1; stamp <= 3; ++stamp) Must(gate->Forward(camera.Publish(stamp)));
  Must(gate->End());
  gate.reset();
  for (uint64_t stamp = 4; stamp < 50; ++stamp) camera.Publish(stamp);
  for (uint64_t stamp = 1; stamp <= 3; ++stamp) EXPECT_EQ(StampOf(Next(reader)), stamp);
  EXPECT_ERROR(reader.Receive(kPatience), kOutOfRange, "\"gate\"");
}

TEST_F(ForwardChainTest, AStageThatStartsAgainTakesItsPlace) {
  Chain chain(Of(kLarge));
  Subscriber reader = Join({}, "b");
  std::vector<Frame> held;
  for (uint64_t stamp = 1; stamp <= 5; ++stamp) {
    chain.Send(stamp);
    held.push_back(Next(reader));
    chain.first.Kill();
    chain.first = Start("Relay", {"camera", "a"});
  }
  chain.Overwrite();
  for (const Frame& frame : held) EXPECT_EQ(StampOf(frame), frame.sequence());
}

TEST_F(ForwardChainTest, ASlowLastStageNeverStallsTheCamera) {
  for (const uint32_t slots : {0, 16}) {
    StreamOptions options = Of(kLarge);
    options.slots = slots;
    Hop camera(absl::StrCat("camera", slots), options);
    Hop gate(absl::StrCat("gate", slots));
    const Frame held = gate.Forward(camera.Publish(1));
    for (uint64_t stamp = 2; stamp <= 500; ++stamp)
      Must(gate.publisher.Forward(camera.Publish(stamp, {.timeout = kAtOnce})));
    EXPECT_EQ(StampOf(held), 1);
    for (uint64_t stamp = 0; stamp != 500;) {
      const Frame frame = Next(gate.subscriber);
      stamp = StampOf(frame);
      ASSERT_EQ(stamp, frame.sequence());
    }
    const auto [delivered, dropped, pending] = Counts(gate.subscriber);
    EXPECT_EQ(delivered + dropped, 500);
  }
}

TEST_F(ForwardChainTest, ALosslessChainLosesNothing) {
  constexpr uint64_t kFrames = 2000;
  const SubscribeOptions lossless{.delivery = Delivery::kLossless};
  Hop camera("camera", {.layout = LayoutOf(Bytes(kLarge)), .allow_lossless = true}, lossless);
  Hop gate("gate", {.allow_lossless = true}, lossless);
  Hop tracker("tracker", {.allow_lossless = true}, lossless);
  const auto relay = [](Hop* from, Hop* to) {
    for (uint64_t count = 0; count < kFrames; ++count)
      Must(to->publisher.Forward(Next(from->subscriber), {.timeout = kPatience}));
  };
  const std::jthread source([&] { PublishUpTo(camera.publisher, 1, kFrames); });
  const std::jthread first(relay, &camera, &gate);
  const std::jthread second(relay, &gate, &tracker);
  for (uint64_t stamp = 1; stamp <= kFrames; ++stamp)
    EXPECT_EQ(StampOf(Next(tracker.subscriber)), stamp);
}

TEST_F(ForwardChainTest, AChainFollowsTheCameraToAnotherLayoutAndPublisher) {
  Chain chain(Of(kLarge));
  Subscriber reader = Join({}, "b");
  std::vector<Frame> held;
  for (uint64_t stamp = 1; stamp <= 6; ++stamp) {
    const auto bytes = static_cast<int64_t>(stamp) * kLarge;
    if (stamp % 2 == 0) {
      {
        const Publisher gone = std::move(chain.camera);
      }
      chain.camera = Must(Connect().CreateStream("camera", Of(bytes)));
    } else {
      Must(chain.camera.SetLayout(Of(bytes).layout));
    }
    chain.Send(stamp);
    held.push_back(Next(reader));
    EXPECT_EQ(held.back().layout().total_bytes(), bytes);
  }
  chain.Overwrite();
  for (const Frame& frame : held) EXPECT_EQ(StampOf(frame), frame.sequence());
}

TEST_F(ForwardChainTest, FramesThatWaitOutliveATakeoverOfTheCamera) {
  std::optional<Hop> camera(std::in_place, "camera", Of(kLarge));
  Hop stage("stage", {.allow_lossless = true}, {.delivery = Delivery::kLossless});
  EXPECT_EQ(StampOf(stage.Forward(camera->Publish(1))), 1);
  for (const uint64_t stamp : {2, 3}) Must(stage.publisher.Forward(camera->Publish(stamp)));

  Subscriber frames = std::move(camera->subscriber);
  camera.reset();
  Publisher successor = Must(Connect().CreateStream(
      "camera", {.layout = LayoutOf(Bytes(kLarge)), .depth = 3, .wait = kPatience}));
  PublishStamped(successor, 4);
  Must(stage.publisher.Forward(Next(frames)));
  for (const uint64_t stamp : {2, 3, 4}) EXPECT_EQ(StampOf(Next(stage.subscriber)), stamp);
}

TEST_F(ForwardChainTest, NobodySeesAStreamThatTheyMayNotRead) {
  SKIP_UNLESS_ROOT();
  for (const bool allowed : {false, true}) {
    StreamOptions options = Of(kLarge);
    options.permissions.readers.users = {kStageUser};
    if (allowed) options.permissions.readers.users.push_back(kViewerUser);
    const std::string name = absl::StrCat("camera", allowed);
    Publisher camera = Must(Connect().CreateStream(name, options));
    const Process stage = Start("Relay", {name, name + "-out"}, {.uid = kStageUser});
    Process viewer = Start("View", {name + "-out"}, {.uid = kViewerUser});
    for (int frame = 0; frame < 3; ++frame) {
      PublishStamped(camera, 8);
      EXPECT_EQ(viewer.ReadLine(), allowed ? "8" : "PERMISSION_DENIED");
    }
  }
}

TEST_F(ForwardChainTest, ADriverGetsItsBufferBackOnlyAfterTheLastStage) {
  const DriverBuffer held(kLarge);
  const std::array others = {DriverBuffer(kLarge), DriverBuffer(kLarge), DriverBuffer(kLarge)};
  Hop camera("camera", {.layout = LayoutOf(Bytes(kLarge)), .depth = 1});
  Hop gate("gate");
  Hop tracker("tracker");
  const auto send = [&](const DriverBuffer& buffer, uint64_t stamp) {
    buffer.Publish(camera.publisher, stamp, kLarge);
    return tracker.Forward(gate.Forward(Next(camera.subscriber)));
  };
  std::optional<Frame> frame = send(held, 1);
  for (uint64_t stamp = 2; stamp < 30; ++stamp)
    ASSERT_EQ(StampOf(send(others[stamp % others.size()], stamp)), stamp);
  camera.publisher.ReleaseImports();
  EXPECT_TRUE(held.out());
  EXPECT_EQ(StampOf(*frame), 1);
  frame.reset();
  camera.publisher.ReleaseImports();
  EXPECT_FALSE(held.out());
}

TEST_F(ForwardChainTest, AForwarderWithMuchRoomLeavesADriverItsBuffers) {
  const std::array buffers = {DriverBuffer(kLarge), DriverBuffer(kLarge), DriverBuffer(kLarge)};
  Hop camera("camera", {.layout = LayoutOf(Bytes(kLarge)), .depth = 1}, {.max_held = 8});
  Hop gate("gate");
  for (uint64_t stamp = 1; stamp <= 30; ++stamp) {
    buffers[stamp % buffers.size()].Publish(camera.publisher, stamp, kLarge);
    Must(gate.publisher.Forward(Next(camera.subscriber)));
  }
  EXPECT_EQ(StampOf(Next(gate.subscriber)), 30);
}

TEST_F(ForwardChainTest, FramesThatCarryTheSameOneShareItsRoom) {
  Hop camera("camera", {.layout = LayoutOf(Bytes(kLarge)), .slots = 20});
  Hop gate("gate");
  Hop tracker("tracker");
  const Frame frame = camera.Publish(1);
  for (int crop = 0; crop < 5; ++crop) Must(tracker.publisher.Forward(gate.Forward(frame)));
  for (uint64_t crop = 1; crop <= 5; ++crop) ASSERT_EQ(Next(tracker.subscriber).sequence(), crop);
}

TEST_F(ForwardChainTest, AnImportsHolderOutlivesItsPublisherWhileItHasAReader) {
  const DriverBuffer buffer(kLarge);
  std::optional<Publisher> camera = CreateLarge("camera");
  Subscriber reader = Join({}, "camera");
  buffer.Publish(*camera, 1, kLarge);
  std::optional<Frame> frame = Next(reader);
  camera.reset();
  EXPECT_ERROR(reader.Receive(kPatience), kUnavailable, "\"camera\"");
  EXPECT_TRUE(buffer.out());
  frame.reset();
  EXPECT_TRUE(Eventually([&] { return !buffer.out(); }));
}

TEST_F(ForwardChainTest, ImportRefusesAFrameThatWouldBeWrittenAgain) {
  Hop camera("camera", Of(kLarge));
  const Frame frame = camera.Publish(1);
  const SharedBuffer buffer = Must(frame.shared_buffer());
  Publisher gate = CreateLarge("gate");
  EXPECT_ERROR(gate.Import(frame.layout(), {Must(buffer.fd())}, std::make_shared<Frame>(frame)),
               kFailedPrecondition, "Forward");
}

// The parameter is the size of the daemon's descriptor store.
class ForwardRestartTest : public ForwardChainTest, public testing::WithParamInterface<size_t> {
 protected:
  ForwardRestartTest() : ForwardChainTest({.store_size = GetParam()}) {}
};
INSTANTIATE_TEST_SUITE_P(Store, ForwardRestartTest, testing::Values(0, 1024));

TEST_P(ForwardRestartTest, AChainRunsAndHoldsWithAndWithoutTheDaemon) {
  Chain chain(Of(kLarge));
  Subscriber reader = Join({}, "b");
  chain.Send(1);
  const Frame held = Next(reader);
  const auto run = [&](Subscriber& subscriber) {
    for (uint64_t stamp = 2; stamp < 30; ++stamp) {
      chain.Send(stamp);
      ASSERT_EQ(NextStamp(subscriber), stamp);
    }
  };
  run(reader);
  daemon_.Kill();
  run(reader);
  daemon_.Start();
  run(reader);
  ASSERT_TRUE(Eventually([&] { return daemon_.Streams().streams_size() == 3; }));
  Subscriber late = Join({}, "b");
  run(late);
  chain.first.Kill();
  chain.second.Kill();
  daemon_.Kill();
  daemon_.Start();
  chain.Overwrite();
  EXPECT_EQ(StampOf(held), 1);
}

}  // namespace
}  // namespace tensorbroker::test
