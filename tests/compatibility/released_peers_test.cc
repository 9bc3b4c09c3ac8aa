// This build beside the programs of an earlier release, which are in $TENSORBROKER_RELEASED. Its
// tbctl stands for any program on its library. scripts/test-compatibility builds and runs this.

#include <fcntl.h>
#include <sys/mman.h>

#include <fstream>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "shm/os/clock.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

enum class Side { kReleased, kOurs };

std::string PathOf(Side side, const std::string& program) {
  if (side == Side::kOurs) return ProgramPath(program);
  const char* const folder = std::getenv("TENSORBROKER_RELEASED");
  if (folder == nullptr) throw std::runtime_error("run scripts/test-compatibility");
  return absl::StrCat(folder, "/", program);
}

Process StartTbctl(Side side, Args args) {
  args.insert(args.begin(), {PathOf(side, "tbctl"), "--timeout", "60"});
  return Process(args, {.merge_stderr = true});
}

std::string RunTbctl(Side side, const Args& args, int wanted_status = 0) {
  Process process = StartTbctl(side, args);
  std::string output = process.ReadAll();
  EXPECT_EQ(process.Wait(), wanted_status) << output;
  return output;
}

std::string TextOf(const Mapping& mapping) {
  return {reinterpret_cast<const char*>(mapping.data()), mapping.size()};
}

// A file for tbctl to put or publish.
constexpr char kPayload[] = "the same bytes in every release";

std::string WritePayload(const TestDaemon& daemon) {
  std::ofstream(daemon.Scratch("payload")) << kPayload;
  return daemon.Scratch("payload");
}

// Reads what `tbctl sub` prints for these frames, of which none may be missing.
void ExpectFrames(Process& subscriber, int first, int last) {
  for (int sequence = first; sequence <= last; ++sequence) {
    ASSERT_THAT(subscriber.ReadLine(), testing::StartsWith(absl::StrCat(sequence, " ")));
  }
}

class EitherDaemonTest : public DaemonTest, public testing::WithParamInterface<Side> {
 protected:
  EitherDaemonTest() : DaemonTest({.program = PathOf(GetParam(), "tensorbrokerd")}) {}

  // The released daemon does not always survive SIGTERM, which the fixture would require.
  void TearDown() override {
    if (GetParam() == Side::kOurs) DaemonTest::TearDown();
  }
};

TEST_P(EitherDaemonTest, IsOfTheReleaseThatItShouldBe) {
  EXPECT_EQ(daemon_.Stats().release() == wire::OwnVersions().release(), GetParam() == Side::kOurs);
}

TEST_P(EitherDaemonTest, NamesPassBetweenTheLibraries) {
  RunTbctl(Side::kReleased, {"put", "old", WritePayload(daemon_)});
  const Client client = Connect();
  const Tensor opened = Must(client.Open("old"));
  EXPECT_EQ(TextOf(Must(opened.Map(MapMode::kRead))), kPayload);
  Must(Must(client.Redeem(Must(Must(opened.Slice(0, 4, 8)).Share()))).Bind("new"));
  EXPECT_EQ(RunTbctl(Side::kReleased, {"get", "new", "-"}), "same");
  RunTbctl(Side::kReleased, {"rm", "new"});
  EXPECT_EQ(Must(client.ListNames()).size(), 1);
}

TEST_P(EitherDaemonTest, ReleasedSubscriberFollowsOurPublisherIntoALargerPool) {
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64)), .allow_lossless = true}));
  Process subscriber = StartTbctl(
      Side::kReleased, {"sub", "s", "--delivery", "lossless", "--out", daemon_.Scratch("last")});
  Must(publisher.WaitForSubscribers(1, kPatience));
  auto reading = std::async(std::launch::async, [&] { ExpectFrames(subscriber, 1, 2000); });
  for (uint64_t stamp = 1; stamp <= 2000; ++stamp) {
    if (stamp == 1000) Must(publisher.SetLayout(LayoutOf(Bytes(1 << 17))));
    PublishStamped(publisher, stamp);
  }
  reading.get();
  Must(publisher.End());
  EXPECT_EQ(subscriber.Wait(), 0);
  const Tensor last = Must(Tensor::CreateLocal(Bytes(1 << 17)));
  std::ifstream(daemon_.Scratch("last"))
      .read(reinterpret_cast<char*>(Must(last.Map(MapMode::kWrite)).data()), 1 << 17);
  EXPECT_EQ(StampOf(last), 2000);
}

TEST_P(EitherDaemonTest, OurSubscriberHasAReleasedPublishersFramesAndOursTakesOver) {
  Process released = StartTbctl(Side::kReleased, {"pub", "s", WritePayload(daemon_), "--fps", "0",
                                                  "--subscribers", "1", "--allow-lossless"});
  const Client client = Connect();
  Subscriber subscriber =
      Must(client.Subscribe("s", {.delivery = Delivery::kLossless, .wait = kPatience}));
  uint64_t last = 0;
  for (absl::StatusOr<Frame> frame; (frame = subscriber.Receive(kPatience)).ok();) {
    ASSERT_EQ(frame->sequence(), ++last);
    ASSERT_EQ(TextOf(Must(frame->Map(MapMode::kRead))), kPayload);
    if (last == 2000) released.Kill();
  }
  ASSERT_GE(last, 2000);
  Publisher ours = Must(client.CreateStream(
      "s", {.layout = LayoutOf(Bytes(4096)), .allow_lossless = true, .wait = kPatience}));
  EXPECT_EQ(PublishStamped(ours, 9), last + 1);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), 9);
}

TEST_P(EitherDaemonTest, ALaterFormatIsPlainTensorsToAReleasedSubscriber) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream(
      "s", {.layout = ImageLayout(PixelFormat::kBgrx, 2, 1), .metadata_bytes = 100}));
  Subscriber ours = Must(client.Subscribe("s"));
  Process released =
      StartTbctl(Side::kReleased, {"sub", "s", "--count", "1", "--out", daemon_.Scratch("last")});
  Must(publisher.WaitForSubscribers(2, kPatience));
  Loan loan = Must(publisher.Acquire());
  Must(Must(loan.tensor()).CopyFrom("bgrxBGRX", 8));
  EXPECT_EQ(loan.SetMetadata({.crop = Rectangle()}).ok(), GetParam() == Side::kOurs);
  Must(publisher.Publish(std::move(loan)));
  EXPECT_EQ(Must(ours.Receive(kPatience)).layout().ToString(), "BGRX 2x1");
  EXPECT_THAT(released.ReadLine(), HasSubstr("uint8[1,2,4]"));
  EXPECT_EQ(released.Wait(), 0);
  std::string saved;
  std::ifstream(daemon_.Scratch("last")) >> saved;
  EXPECT_EQ(saved, "bgrxBGRX");
}

INSTANTIATE_TEST_SUITE_P(, EitherDaemonTest, testing::Values(Side::kReleased, Side::kOurs),
                         [](const auto& each) {
                           return each.param == Side::kOurs ? "Ours" : "Released";
                         });

using ReleasedLibraryTest = DaemonTest;

TEST_F(ReleasedLibraryTest, IsRefusedAStreamThatNeedsAFeatureWithBothReleasesNamed) {
  const RawClient publisher;
  v1::CreateStreamRequest request;
  request.set_hold(1);
  request.set_name("s");
  *request.mutable_layout() = BytesMessage(64);
  request.mutable_geometry()->set_depth(1);
  request.mutable_geometry()->set_loans(1);
  request.mutable_geometry()->set_slots(4);
  request.set_features(wire::FeatureBit(v1::FEATURE_NEGOTIATION));
  Must(publisher.Call(&BrokerStub::CreateStream, request));
  EXPECT_THAT(RunTbctl(Side::kReleased, {"sub", "s"}, 1),
              AllOf(HasSubstr(wire::FeatureNames(request.features())), HasSubstr("0.1.0"),
                    HasSubstr(wire::OwnVersions().release())));
}

TEST_F(ReleasedLibraryTest, FollowsADriversBuffersAndTakesTheirStreamOver) {
  std::optional<Publisher> publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64)), .allow_lossless = true}));
  Process released = StartTbctl(Side::kReleased, {"sub", "s", "--delivery", "lossless"});
  Must(publisher->WaitForSubscribers(1, kPatience));
  std::vector<UniqueFd> buffers(10);
  for (UniqueFd& fd : buffers) {
    fd = UniqueFd(memfd_create("driver", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    ASSERT_EQ(ftruncate(fd.get(), 64), 0);
    ASSERT_EQ(fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
  }
  for (int sequence = 1; sequence <= 30; ++sequence) {
    Must(publisher->Publish(
        Must(publisher->Import(publisher->layout(), {buffers[sequence % 10].get()}, nullptr))));
    ExpectFrames(released, sequence, sequence);
  }
  publisher.reset();
  RunTbctl(Side::kReleased,
           {"pub", "s", WritePayload(daemon_), "--count", "1", "--allow-lossless"});
  EXPECT_THAT(released.ReadAll(), HasSubstr("31 uint8[31]"));
}

TEST_F(ReleasedLibraryTest, SubscribesWhileOurPoolGrowsShrinksAndHeals) {
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64)), .allow_lossless = true}));
  Process released = StartTbctl(Side::kReleased, {"sub", "s", "--delivery", "lossless"});
  Must(publisher.WaitForSubscribers(1, kPatience));
  int frames = 0;
  const auto pass_frames = [&] {
    for (const int last = frames + 50; frames < last;) {
      PublishStamped(publisher, ++frames);
      ExpectFrames(released, frames, frames);
    }
  };
  const auto slots = [&] { return daemon_.Streams().streams(0).pools().rbegin()->slots(); };
  std::optional<Subscriber> wide = Must(Connect().Subscribe("s", {.max_held = 40}));
  pass_frames();
  EXPECT_EQ(slots(), 50);
  Must(Must(wide->Receive(kPatience)).Bind("kept"));
  wide.reset();
  EXPECT_TRUE(Eventually([&] { return pass_frames(), slots() == 16; }));
  pass_frames();

  daemon_.Kill();
  daemon_.Start();
  Must(Connect().Subscribe("s", {.wait = kPatience}));
  pass_frames();
}

TEST_F(ReleasedLibraryTest, TakesOverOurDefaultStreamWithEverySlotFilled) {
  std::optional<Publisher> ours =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64))}));
  Subscriber subscriber = Must(Connect().Subscribe("s"));
  ours.reset();
  const Process released = StartTbctl(Side::kReleased, {"pub", "s", WritePayload(daemon_)});
  absl::StatusOr<Frame> frame;
  ASSERT_TRUE(Eventually([&] { return (frame = subscriber.Receive(kPatience)).ok(); }));
  EXPECT_EQ(TextOf(Must(frame->Map(MapMode::kRead))), kPayload);
  EXPECT_EQ(daemon_.Streams().streams(0).pools().rbegin()->slots(), 136);
  EXPECT_ERROR(frame->Share(), kFailedPrecondition, "Clone");
}

TEST(ReleasedDaemonTest, SaysWhatItIsTooOldFor) {
  const TestDaemon daemon({.program = PathOf(Side::kReleased, "tensorbrokerd")});
  const Client client = Connect();
  EXPECT_ERROR(client.SubscribeAll(""), kUnimplemented, "too old");
  EXPECT_ERROR(client.Serve("model"), kUnimplemented, "too old");
  Publisher publisher =
      Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(64)), .depth = 60}));
  PublishStamped(publisher, 1);
  const Frame frame = Must(Must(client.Subscribe("s", {.history = 1})).Receive(kPatience));
  EXPECT_ERROR(frame.Share(), kFailedPrecondition, "too old");
}

class UpgradeTest : public DaemonTest {
 protected:
  UpgradeTest()
      : DaemonTest({.store_size = 1024, .program = PathOf(Side::kReleased, "tensorbrokerd")}) {}

  // As systemd does it: SIGTERM, and SIGKILL for a daemon that does not go.
  void RestartAs(Side side) {
    daemon_.process().Signal(SIGTERM);
    const Deadline deadline = Deadline::After(absl::Seconds(5));
    Eventually([&] { return daemon_.process().ended() || deadline.passed(); });
    daemon_.Kill();
    daemon_.set_program(PathOf(side, "tensorbrokerd"));
    daemon_.Start();
  }
};

TEST_F(UpgradeTest, LosesNoFrameNameOrHoldUnderLoadAndNorDoesGoingBack) {
  const std::string payload = WritePayload(daemon_);
  const auto publish = [&](Side side, const std::string& name) {
    return StartTbctl(side, {"pub", name, payload, "--fps", "2000", "--subscribers", "1",
                             "--allow-lossless", "--stall-timeout", "600"});
  };
  const std::array publishers = {publish(Side::kReleased, "old"), publish(Side::kOurs, "new")};
  std::array subscribers = {StartTbctl(Side::kOurs, {"sub", "old", "--delivery", "lossless"}),
                            StartTbctl(Side::kReleased, {"sub", "new", "--delivery", "lossless"})};
  RunTbctl(Side::kReleased, {"put", "weights", payload});
  const Client client = Connect();
  const Tensor held = Must(client.Open("weights"));
  const std::string ticket = Must(held.Share(Access::kRead, absl::Hours(1)));
  const std::jthread load([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      EXPECT_OK(client.CreateTensor(Bytes(4096)));
      EXPECT_EQ(RunTbctl(Side::kReleased, {"get", "weights", "-"}), kPayload);
    }
  });

  int frames = 0;
  const auto expect_more_frames = [&] {
    for (Process& subscriber : subscribers) ExpectFrames(subscriber, frames + 1, frames + 1000);
    frames += 1000;
  };
  expect_more_frames();
  for (const Side side : {Side::kOurs, Side::kReleased, Side::kOurs}) {
    RestartAs(side);
    expect_more_frames();
    EXPECT_OK(held.Bind("again"));
    for (const Side joiner : {Side::kReleased, Side::kOurs}) {
      for (const char* name : {"old", "new"}) {
        Process newcomer = StartTbctl(joiner, {"sub", name, "--count", "1"});
        // The lossless subscribers must be read meanwhile, or they would hold up the publishers.
        while (!newcomer.ended()) expect_more_frames();
        EXPECT_EQ(newcomer.Wait(), 0);
      }
    }
  }
  EXPECT_EQ(TextOf(Must(Must(client.Redeem(ticket)).Map(MapMode::kRead))), kPayload);
}

}  // namespace
}  // namespace tensorbroker::test
