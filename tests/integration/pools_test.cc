// Pools that size themselves, packed pools, and frames that leave a pool.

#include <deque>
#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

namespace {

class PoolsTest : public StreamFixture {
 protected:
  using StreamFixture::StreamFixture;

  uint32_t Slots() const { return Info().slots(); }
  static size_t OpenDescriptors() { return OpenFiles(getpid()).size(); }
};

TEST_F(PoolsTest, SixtyFourSubscribersEachHoldFramesOfTheirOwnAndThePoolShrinksAfterThem) {
  Publisher publisher = CreateLarge();
  EXPECT_EQ(Slots(), 8);
  const Client client = Connect();
  std::vector<Frame> held;
  for (uint64_t count = 0; count < 64; ++count) {
    Subscriber subscriber = Must(client.Subscribe("s"));
    PublishUpTo(publisher, 2 * count + 1, 2 * count + 2);
    for (int frame = 0; frame < 2; ++frame) held.push_back(Must(subscriber.Receive(kAtOnce)));
  }
  EXPECT_EQ(Slots(), 136);
  {
    const std::array wide = {Join({.max_held = 256}), Join({.max_held = 256}),
                             Join({.max_held = 256}), Join({.max_held = 120})};
    EXPECT_ERROR(client.Subscribe("s", {.max_held = 1}), kResourceExhausted, "over 1024 slots");
  }
  PublishUpTo(publisher, 129, 500);
  for (const Frame& frame : held) EXPECT_EQ(StampOf(frame), frame.sequence());

  held.erase(held.begin(), held.end() - 1);
  EXPECT_TRUE(Eventually([&] { return Slots() == 10; }));
  PublishUpTo(publisher, 501, 600);
  EXPECT_EQ(StampOf(held.back()), 128);
  held.clear();
  EXPECT_TRUE(Eventually([&] {
    PublishStamped(publisher, 1);
    const v1::Stats stats = daemon_.Stats();
    return stats.buffers() == 8 && stats.lingering_bytes() == 0;
  }));
}

TEST_F(PoolsTest, APoolHasNoSpareSlotAndDepthAloneIsValid) {
  Publisher big = Must(
      Connect().CreateStream("a", {.layout = LayoutOf(Bytes(4'100'000)), .depth = 1, .loans = 1}));
  EXPECT_EQ(Slots(), 2);
  const Subscriber first = Join({}, "a");
  const Subscriber second = Join({.max_held = 3}, "a");
  EXPECT_EQ(Slots(), 7);

  Publisher deep = Create("b", {.depth = 60});
  Subscriber subscriber = Join({}, "b");
  PublishUpTo(deep, 1, 70);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kAtOnce))), 11);
}

TEST_F(PoolsTest, APoolGrowsWithNoPublisher) {
  std::optional<Publisher> publisher = CreateLarge();
  Subscriber first = Join();
  PublishStamped(*publisher, 7);
  publisher.reset();
  ASSERT_TRUE(Eventually([&] { return !Info().has_publisher(); }));
  Subscriber wide = Join({.max_held = 30, .history = 1});
  EXPECT_EQ(Slots(), 40);
  publisher = CreateLarge();
  std::vector<Frame> held = {Must(wide.Receive(kAtOnce))};
  for (uint64_t stamp = 8; stamp < 37; ++stamp) {
    PublishStamped(*publisher, stamp);
    held.push_back(Must(wide.Receive(kAtOnce)));
  }
  for (const Frame& frame : held) EXPECT_EQ(StampOf(frame), frame.sequence() + 6);
}

TEST_F(PoolsTest, AGivenCountIsFixedAndCommitted) {
  const Publisher publisher = CreateLarge("s", {.slots = 10});
  const Subscriber subscriber = Join();
  EXPECT_ERROR(Connect().Subscribe("s"), kResourceExhausted, "has 10 slots and needs 12");
  EXPECT_EQ(Info().resident_bytes(), 10 * kLarge);
}

TEST_F(PoolsTest, FramesThatKeepGrowingCostFewPools) {
  Publisher publisher = CreateLarge();
  Subscriber subscriber = Join();
  std::set<uint64_t> sizes;
  for (int64_t bytes = kLarge; bytes < 10 * kLarge; bytes = bytes * 103 / 100 / 8 * 8) {
    ASSERT_OK(publisher.SetLayout(LayoutOf(Bytes(bytes))));
    PublishStamped(publisher, bytes);
    const Frame frame = Must(subscriber.Receive(kAtOnce));
    ASSERT_EQ(frame.layout(), Must(Layout::Create(LayoutOf(Bytes(bytes)))));
    ASSERT_EQ(StampOf(frame), bytes);
    sizes.insert(Must(frame.shared_buffer()).size());
  }
  EXPECT_EQ(sizes.size(), 7);  // 1.5 to the sixth is over 10.
}

TEST_F(PoolsTest, SmallMessagesThatKeepGrowingCostFewPoolsToo) {
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(24)), .depth = 1000}));
  for (int64_t bytes = 32; bytes <= 256; bytes += 8) {
    ASSERT_OK(publisher.SetLayout(LayoutOf(Bytes(bytes))));
    PublishStamped(publisher, bytes);
  }
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 6; }));  // Those with a frame.
}

TEST_F(PoolsTest, AnIdleSubscriberPinsNoOldPoolAndAHolderIsNamed) {
  Publisher publisher = Create();
  Subscriber idle = Join();
  Subscriber holder = Must(Must(Client::Connect({.name = "recorder"})).Subscribe("s"));
  PublishStamped(publisher, 1);
  Must(idle.Receive(kAtOnce));
  std::optional<Frame> frame = Must(holder.Receive(kAtOnce));
  ASSERT_OK(publisher.SetLayout(LayoutOf(Bytes(1 << 20))));
  PublishUpTo(publisher, 2, 9);

  EXPECT_GT(Info().retired_bytes(), 0);
  const std::string listing = Process({ProgramPath("tbctl"), "streams"}).ReadAll();
  EXPECT_NE(listing.find("recorder", listing.find("KEPT BY")), std::string::npos) << listing;

  frame.reset();
  EXPECT_TRUE(Eventually(
      [&] { return Info().retired_bytes() == 0 && daemon_.Stats().lingering_bytes() == 0; }));
  EXPECT_EQ(idle.layout().total_bytes(), 4096);
  EXPECT_EQ(StampOf(Must(idle.Receive(kAtOnce))), 4);
}

TEST_F(PoolsTest, TheLayoutIsTheStreamsPresentOneBeforeTheFirstFrame) {
  Publisher publisher = Create();
  const Subscriber early = Join();
  for (const int64_t bytes : {64, 5000, 1 << 20}) {
    ASSERT_OK(publisher.SetLayout(LayoutOf(Bytes(bytes))));
    EXPECT_EQ(early.layout(), publisher.layout());
    EXPECT_EQ(Join().layout(), publisher.layout());
  }
}

TEST_F(PoolsTest, TenThousandSmallSamplesCostUnderFourMebibytesAndAFewDescriptors) {
  const Client client = Connect();
  Must(client.ListStreams());
  const size_t before = OpenDescriptors();
  Publisher publisher =
      Must(client.CreateStream("imu", {.layout = LayoutOf(Bytes(24)), .depth = 10'000}));
  Subscriber subscriber = Must(client.Subscribe("imu"));
  EXPECT_LE(OpenDescriptors() - before, 8);  // First, since Stats opens gRPC's own.

  PublishStamped(publisher, 1);
  const Frame first = Must(subscriber.Receive(kAtOnce));
  PublishUpTo(publisher, 2, 25'000);
  for (uint64_t stamp = 15'001; stamp <= 25'000; ++stamp)
    ASSERT_EQ(StampOf(Must(subscriber.Receive(kAtOnce))), stamp);
  EXPECT_EQ(StampOf(first), 1);
  EXPECT_LT(daemon_.Stats().resident_bytes(), 4 << 20);
  EXPECT_LT(daemon_.Stats().charged_bytes(), 7 << 20);
  EXPECT_ERROR(first.shared_buffer(), kFailedPrecondition, "Clone");
  EXPECT_EQ(StampOf(Must(first.Clone())), 1);
}

TEST_F(PoolsTest, ASmallFrameIsSharedAsACopyAndExportedWhereItIs) {
  Publisher publisher = Create();
  Subscriber subscriber = Join({.delivery = Delivery::kLatest});
  PublishUpTo(publisher, 1, 3);
  const Frame frame = Must(subscriber.Receive(kAtOnce));
  ASSERT_OK(frame.Bind("kept"));
  EXPECT_ERROR(frame.Share(Access::kReadWrite), kPermissionDenied, "");
  const ExportedTensor exported = Must(Must(frame.tensor()).Export(MapMode::kRead));
  std::vector<std::byte> read(4096);
  ASSERT_EQ(pread(exported.fd, read.data(), read.size(), static_cast<off_t>(exported.offset)),
            4096);
  EXPECT_TRUE(std::ranges::equal(read, Must(frame.bytes())));
  PublishUpTo(publisher, 4, 200);
  EXPECT_EQ(StampOf(Must(Connect().Open("kept"))), 3);
}

TEST_F(PoolsTest, ADepthPastTheLimitsIsRefused) {
  const Client client = Connect();
  EXPECT_ERROR(client.CreateStream("s", {.layout = LayoutOf(Bytes(1 << 20)), .depth = 2000}),
               kInvalidArgument, "below 1024");
  EXPECT_ERROR(client.CreateStream("s", {.layout = LayoutOf(Bytes(8)), .depth = UINT32_MAX}),
               kInvalidArgument, "below 65535");
  EXPECT_ERROR(client.CreateStream("s", {.layout = LayoutOf(Bytes(8)), .slots = 1025}),
               kInvalidArgument, "1024");
}

TB_ROLE(BindOneFrame) {
  Subscriber subscriber = Must(Connect().Subscribe("s"));
  Say("subscribed");
  Must(Must(subscriber.Receive(kPatience)).Bind("event"));
  Say("bound");
  Listen();
}

TEST_F(PoolsTest, ABoundFrameStaysAsItIsWhoeverDies) {
  Process publisher = Spawn("PublishOnCue", {"s", absl::StrCat(kLarge)});
  publisher.ReadLine();
  Subscriber other = Join();
  Process binder = Spawn("BindOneFrame");
  binder.ReadLine();
  publisher.WriteLine("77");
  EXPECT_EQ(binder.ReadLine(), "bound");
  binder.Kill();
  const Tensor event = Must(Connect().Open("event"));
  EXPECT_FALSE(event.writable());
  EXPECT_EQ(Must(event.shared_buffer()).id(),
            Must(Must(other.Receive(kPatience)).shared_buffer()).id());
  publisher.Kill();
  Publisher next = CreateLarge("s", {.allow_lossless = true, .wait = kPatience});
  for (uint64_t stamp = 2; stamp < 100; ++stamp) {
    PublishStamped(next, stamp);
    ASSERT_EQ(NextStamp(other), stamp);
  }
  EXPECT_EQ(StampOf(event), 77);
}

TEST_F(PoolsTest, EveryFrameAndViewCanBeSharedAndThePoolKeepsItsSize) {
  Publisher publisher = Create("s", {.slots = 10});
  Subscriber subscriber = Join();
  const Client client = Connect();
  std::vector<Tensor> kept;
  for (uint64_t stamp = 1; stamp <= 300; ++stamp) {
    PublishStamped(publisher, stamp);
    const Frame frame = Must(subscriber.Receive(kAtOnce));
    if (stamp % 50 == 0) Must(client.Redeem(Must(frame.Share())));  // Twice does no harm.
    kept.push_back(Must(client.Redeem(Must(Must(Must(frame.tensor()).Slice(0, 0, 64)).Share()))));
  }
  for (size_t index = 0; index < kept.size(); ++index) EXPECT_EQ(StampOf(kept[index]), index + 1);
  EXPECT_EQ(Slots(), 10);
  EXPECT_ERROR(Must(publisher.Acquire()).Share(), kFailedPrecondition, "a loan");
  EXPECT_ERROR(Must(subscriber.Take(300)).Share(Access::kReadWrite), kPermissionDenied, "");
}

TEST_F(PoolsTest, SharingWaitsForAStoppedPublisherAndNotForOneThatHasGone) {
  Process publisher = Spawn("PublishOnCue", {"s", absl::StrCat(kLarge)});
  publisher.ReadLine();
  const Client client = Must(Client::Connect({.timeout = absl::Seconds(kSanitized ? 10 : 2)}));
  Subscriber subscriber = Must(client.Subscribe("s"));
  publisher.WriteLine("5");
  const Frame frame = Must(subscriber.Receive(kPatience));
  publisher.Stop();
  EXPECT_ERROR(frame.Share(), kDeadlineExceeded, "may be stopped");
  publisher.Kill();
  EXPECT_EQ(StampOf(Must(client.Redeem(Must(frame.Share())))), 5);
}

class PoolBudgetTest : public PoolsTest {
 protected:
  PoolBudgetTest() : PoolsTest({.config = "each_user { budget_mib: 24 }"}) {}
  void SetUp() override { SKIP_UNLESS_ROOT(); }

  uint64_t ChargedTo(uid_t uid) const {
    const v1::Stats stats = daemon_.Stats();
    const auto found = std::ranges::find(stats.by_user(), absl::StrCat(uid), &v1::Usage::of);
    return found == stats.by_user().end() ? 0 : found->bytes();
  }
};

constexpr uid_t kCamera = 61001;
constexpr uid_t kGreedy = 61002;

// Sets the layout to each size that it reads, and publishes a frame.
TB_ROLE(PublishMegabytes) {
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(std::stoi(args[0]))),
                                        .permissions = {.readers = {.users = {kGreedy}}}}));
  Say("ready");
  for (std::string size; !(size = Listen()).empty();) {
    Must(publisher.SetLayout(LayoutOf(Bytes(std::stoi(size)))));
    Say(absl::StrCat(PublishStamped(publisher, 9)));
  }
}

TB_ROLE(AskForRoom) {
  const Client client = Connect();
  EXPECT_ERROR(client.Subscribe("s", {.max_held = 40}), kResourceExhausted, "budget");
  const Subscriber subscriber = Must(client.Subscribe("s", {.max_held = 16}));
  Say("seated");
  Listen();
}

TEST_F(PoolBudgetTest, ASubscriberPaysForTheRoomThatItAddsAndIsRefusedAlone) {
  Process publisher = Spawn("PublishMegabytes", {"1048576"}, {.uid = kCamera});
  publisher.ReadLine();
  Subscriber other = Join();
  const uint64_t before = ChargedTo(kCamera);
  Process greedy = Spawn("AskForRoom", {}, {.uid = kGreedy});
  EXPECT_EQ(greedy.ReadLine(), "seated");
  EXPECT_EQ(ChargedTo(kCamera), before);
  EXPECT_EQ(ChargedTo(kGreedy) >> 20, 16);
  publisher.WriteLine("1048576");
  EXPECT_EQ(NextStamp(other), 9);

  greedy.CloseInput();
  EXPECT_EQ(greedy.Wait(), 0);
  EXPECT_TRUE(Eventually([&] {
    publisher.WriteLine("1048576");
    publisher.ReadLine();
    return ChargedTo(kGreedy) == 0;
  }));
}

TB_ROLE(Hoard) {
  Subscriber subscriber = Must(Connect().Subscribe("s"));
  Say("seated");
  std::vector<Frame> held;
  absl::StatusOr<Frame> frame;
  while ((frame = subscriber.Receive(kPatience)).ok()) held.push_back(*std::move(frame));
  EXPECT_ERROR(frame, kResourceExhausted, "a quarter of its budget");
  Say(absl::StrCat(held.size()));
  Listen();
}

TEST_F(PoolBudgetTest, RoomThatFollowsUseIsChargedToItsSubscriberUpToAQuarterOfTheBudget) {
  Process publisher = Spawn("PublishMegabytes", {"262144"}, {.uid = kCamera});
  publisher.ReadLine();
  const uint64_t before = ChargedTo(kCamera);
  Process greedy = Spawn("Hoard", {}, {.uid = kGreedy});
  EXPECT_EQ(greedy.ReadLine(), "seated");
  EXPECT_TRUE(Eventually([&] {
    publisher.WriteLine("262144");
    publisher.ReadLine();
    return Info().subscribers(0).delivered() == 24 && Info().subscribers(0).pending() != 0;
  }));
  EXPECT_EQ(greedy.ReadLine(), "24");
  EXPECT_EQ(ChargedTo(kGreedy) >> 18, 24);
  EXPECT_EQ(ChargedTo(kCamera), before);
  greedy.CloseInput();
  EXPECT_EQ(greedy.Wait(), 0);
  EXPECT_TRUE(Eventually([&] { return ChargedTo(kGreedy) == 0; }));
}

TB_ROLE(KeepAnOldFrame) {
  Subscriber subscriber = Must(Connect().Subscribe("s", {.max_held = 28}));
  Say("seated");
  const Frame frame = Must(subscriber.Receive(kPatience));
  Listen();
  Must(frame.Bind("kept"));
  Say("bound");
}

TEST_F(PoolBudgetTest, ASubscriberPaysForItsRoomInANewPoolAndForAFrameOfAnOldOne) {
  constexpr uint64_t kSlot = 1 << 19;
  Process publisher = Spawn("PublishMegabytes", {absl::StrCat(kSlot / 2)}, {.uid = kCamera});
  publisher.ReadLine();
  Process greedy = Spawn("KeepAnOldFrame", {}, {.uid = kGreedy});
  EXPECT_EQ(greedy.ReadLine(), "seated");
  for (const uint64_t size : {kSlot / 2, kSlot}) {
    publisher.WriteLine(absl::StrCat(size));
    publisher.ReadLine();
  }
  EXPECT_TRUE(Eventually([&] { return ChargedTo(kGreedy) / kSlot == 28; }));  // The old slots go.
  greedy.WriteLine("bind");
  EXPECT_EQ(greedy.ReadLine(), "bound");
  EXPECT_EQ(greedy.Wait(), 0);
  EXPECT_TRUE(Eventually([&] {
    publisher.WriteLine(absl::StrCat(kSlot));
    publisher.ReadLine();
    return ChargedTo(kGreedy) == kSlot / 2;
  }));
}

TEST_F(PoolBudgetTest, HeadroomGivesWayToTheBudget) {
  // Two pools of 8 fit, unless the second is half as large again.
  Process publisher = Spawn("PublishMegabytes", {"1310720"}, {.uid = kCamera});
  publisher.ReadLine();
  publisher.WriteLine("1441792");
  EXPECT_EQ(publisher.ReadLine(), "1");
  EXPECT_TRUE(Eventually([&] { return Info().bytes() == uint64_t{8} * 1441792; }));
}

}  // namespace

}  // namespace tensorbroker::test
