// One subscriber to every stream under a prefix.

#include <future>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

namespace {

class PrefixSubscriberTest : public StreamFixture {
 protected:
  // Such as "+cam/a", "cam/a 7" and "-cam/a".
  static std::string Next(PrefixSubscriber& all) {
    const StreamEvent event = Must(all.ReceiveEvent(kPatience));
    if (event.frame) return absl::StrCat(event.stream, " ", StampOf(*event.frame));
    return (event.kind == StreamEvent::Kind::kArrived ? "+" : "-") + event.stream;
  }
};

TEST_F(PrefixSubscriberTest, StreamsArriveGiveTheirFramesAndDepart) {
  Publisher early = Create("cam/a");
  const Publisher other = Create("lidar");
  PublishUpTo(early, 1, 2);
  PrefixSubscriber all = Must(Connect().SubscribeAll("cam/", {.history = 1}));
  EXPECT_EQ(all.streams(), std::vector<std::string>{"cam/a"});
  EXPECT_EQ(Next(all), "+cam/a");
  EXPECT_EQ(Next(all), "cam/a 2");

  Process late = Spawn("PublishOnCue", {"cam/b"});
  late.WriteLine("5");  // Perhaps before it has a subscriber.
  EXPECT_EQ(Next(all), "+cam/b");
  late.WriteLine("6");
  for (int line = 0; line < 3; ++line) late.ReadLine();
  late.Kill();
  for (const char* wanted : {"cam/b 5", "cam/b 6", "-cam/b"}) EXPECT_EQ(Next(all), wanted);
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 2; }));

  Must(early.End());
  EXPECT_EQ(Next(all), "-cam/a");
  EXPECT_ERROR(all.Receive(absl::Milliseconds(5)), kDeadlineExceeded, "\"cam/\"");
  EXPECT_EQ(Counts(all), std::tuple(3, 0, 0));
}

TEST_F(PrefixSubscriberTest, AStreamThatIsTakenOverRepeatsNoFrame) {
  std::optional<Publisher> publisher = Create("cam/a");
  const Subscriber keeper = Join({}, "cam/a");
  PrefixSubscriber all = Must(Connect().SubscribeAll("cam/"));
  PublishStamped(*publisher, 1);
  publisher.reset();
  for (const char* wanted : {"+cam/a", "cam/a 1", "-cam/a"}) EXPECT_EQ(Next(all), wanted);
  ASSERT_TRUE(Eventually([&] { return daemon_.Streams().streams(0).subscribers_size() == 1; }));
  publisher = Create("cam/a");
  PublishStamped(*publisher, 2);
  for (const char* wanted : {"+cam/a", "cam/a 2"}) EXPECT_EQ(Next(all), wanted);
}

TEST_F(PrefixSubscriberTest, ATakeoverBetweenTwoCallsIsADepartureAndAnArrival) {
  std::optional<Publisher> publisher = Create("cam/a");
  PrefixSubscriber all = Must(Connect().SubscribeAll("cam/"));
  EXPECT_EQ(Next(all), "+cam/a");
  publisher.reset();
  publisher = Create("cam/a");
  PublishStamped(*publisher, 1);
  for (const char* wanted : {"-cam/a", "+cam/a", "cam/a 1"}) EXPECT_EQ(Next(all), wanted);
}

TEST_F(PrefixSubscriberTest, BusyStreamsTakeTurnsAndOneThatIsFullHoldsNoOtherUp) {
  const Client client = Connect();
  PrefixSubscriber all = Must(client.SubscribeAll("", {.max_held = 1}));
  std::vector<Publisher> publishers;
  for (int index = 0; index < 70; ++index) {
    publishers.push_back(Must(client.CreateStream(
        absl::StrCat("s", index), {.layout = LayoutOf(Bytes(8)), .depth = 3, .slots = 6})));
    PublishUpTo(publishers.back(), 1, 3);
    EXPECT_TRUE(Eventually([&] { return all.streams().size() == publishers.size(); }));
  }
  std::map<std::string, Frame> held;
  while (held.size() < 70) {
    const Frame frame = Must(all.Receive(kAtOnce));
    ASSERT_EQ(StampOf(frame), 1);
    held.emplace(frame.stream_name(), frame);
  }
  EXPECT_ERROR(all.Receive(kAtOnce), kResourceExhausted, "max_held");
  held.erase("s33");
  for (int frame = 0; frame < 2; ++frame)
    EXPECT_EQ(Must(all.Receive(kAtOnce)).stream_name(), "s33");
  held.clear();
  std::vector<uint64_t> stamps;
  while (stamps.size() < 138) stamps.push_back(StampOf(Must(all.Receive(kAtOnce))));
  EXPECT_EQ(std::ranges::count(stamps, 2), 69);
  // Sixteen streams are polled before the rest are asked after, so only those can get a turn ahead.
  EXPECT_LE(std::count(stamps.begin(), stamps.begin() + 69, 3), 16);

  const int fd = all.fd();
  EXPECT_TRUE(FallsQuiet(all));
  PublishStamped(publishers[69], 4);
  EXPECT_TRUE(IsReadable(fd));
  Must(all.Receive(kAtOnce));
  EXPECT_ERROR(all.Receive(kAtOnce), kDeadlineExceeded, "");
  EXPECT_FALSE(IsReadable(fd));
}

TEST_F(PrefixSubscriberTest, AfterItHasToldOfAFullStreamItWaitsForTheOthers) {
  Publisher full = Create("full"), other = Create("other");
  PrefixSubscriber all = Must(Connect().SubscribeAll("", {.max_held = 1}));
  PublishUpTo(full, 1, 2);
  const Frame held = Must(all.Receive(kPatience));
  EXPECT_ERROR(all.Receive(kPatience), kResourceExhausted, "max_held");
  auto next = std::async(std::launch::async, [&] { return all.Receive(kPatience); });
  EXPECT_EQ(next.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  PublishStamped(other, 7);
  EXPECT_EQ(StampOf(Must(next.get())), 7);
}

TB_ROLE(FollowUntilDepartureAndThenOn) {
  PrefixSubscriber all = Must(Connect().SubscribeAll(""));
  Say("subscribed");
  while (Must(all.ReceiveEvent(kPatience)).kind != StreamEvent::Kind::kDeparted) {
  }
  all.Receive(kAtOnce).IgnoreError();
  Say("departed");
  Say(std::to_string(StampOf(Must(all.Receive(kPatience)))));
}

TEST_F(PrefixSubscriberTest, APublisherThatComesAndGoesBetweenTwoListingsIsNotMissed) {
  std::optional<Publisher> publisher = Create();
  const Subscriber keeper = Join();
  Process follower = Spawn("FollowUntilDepartureAndThenOn");
  follower.ReadLine();
  PublishStamped(*publisher, 1);
  publisher.reset();
  ASSERT_EQ(follower.ReadLine(), "departed");
  ASSERT_TRUE(Eventually([&] { return Info().subscribers_size() == 1; }));
  follower.Stop();
  publisher = Create();
  PublishStamped(*publisher, 2);
  publisher.reset();
  ASSERT_TRUE(Eventually([&] { return !Info().has_publisher(); }));
  follower.Signal(SIGCONT);
  EXPECT_EQ(follower.ReadLine(), "2");
}

TEST_F(PrefixSubscriberTest, ASleeperOnOneStreamWakesForASecond) {
  const Publisher quiet = Create("cam/a");
  PrefixSubscriber all = Must(Connect().SubscribeAll("cam/"));
  std::atomic<pid_t> thread = 0;
  auto stamp = std::async(std::launch::async, [&] {
    thread = gettid();
    return StampOf(Must(all.Receive(kPatience)));
  });
  ASSERT_TRUE(Eventually([&] { return IsAsleep(thread); }));
  Publisher second = Create("cam/b");
  PublishStamped(second, 8);
  EXPECT_EQ(stamp.get(), 8);
}

TEST_F(PrefixSubscriberTest, ARefusalIsToldOnceAndTheSeatIsTakenWhenThereIsRoom) {
  Publisher full = Create("cam/a", {.slots = 10});
  std::optional<Subscriber> rival = Join({}, "cam/a");
  PrefixSubscriber all = Must(Connect().SubscribeAll("cam/"));
  EXPECT_TRUE(IsReadable(all.fd()));
  EXPECT_ERROR(all.Receive(kAtOnce), kUnavailable, "\"cam/a\" is left out");
  EXPECT_ERROR(all.Receive(absl::Milliseconds(100)), kDeadlineExceeded, "");
  rival.reset();
  EXPECT_EQ(Next(all), "+cam/a");
}

TEST_F(PrefixSubscriberTest, AStoppedPublisherHoldsUpNoOtherStream) {
  Process stopped = Spawn("PublishOnCue", {"cam/a"});
  stopped.ReadLine();
  stopped.Stop();
  Publisher running = Create("cam/b");
  PrefixSubscriber all = Must(Connect().SubscribeAll("cam/"));
  PublishStamped(running, 1);
  for (const char* wanted : {"+cam/b", "cam/b 1"}) EXPECT_EQ(Next(all), wanted);
  stopped.Signal(SIGCONT);
  EXPECT_EQ(Next(all), "+cam/a");
}

TEST_F(PrefixSubscriberTest, AClientFollowsAtMost256Prefixes) {
  const Client client = Connect();
  std::vector<PrefixSubscriber> all;
  while (all.size() < 256) all.push_back(Must(client.SubscribeAll("p")));
  EXPECT_ERROR(client.SubscribeAll("p"), kResourceExhausted, "256");
  all.pop_back();
  EXPECT_OK(client.SubscribeAll("p"));
  EXPECT_ERROR(client.SubscribeAll("a\nb"), kInvalidArgument, "");
}

}  // namespace

}  // namespace tensorbroker::test
