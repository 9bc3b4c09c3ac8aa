// Streams through a restart of a daemon that has no store.

#include <sys/resource.h>

#include <chrono>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tensorbroker/interrupt.h"
#include "tests/integration/stalling_relay.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

namespace {

class HealingTest : public StreamFixture {
 protected:
  void Restart() {
    daemon_.Kill();
    daemon_.Start();
  }
  // Whether the daemon has the stream, and each of its seats has its owner again.
  bool Heals(int subscribers) const {
    return Eventually([&] {
      const v1::ListStreamsResponse list = daemon_.Streams();
      const auto is_back = [](const auto& each) { return each.process().pid() != 0; };
      return list.streams_size() == 1 && list.streams(0).subscribers_size() == subscribers &&
             std::ranges::all_of(list.streams(0).subscribers(), is_back);
    });
  }
};

TEST_F(HealingTest, NothingMovesAndAllThatNeedsTheDaemonWorksAgain) {
  Publisher publisher = Create("s", {.allow_lossless = true});
  std::optional<Subscriber> subscriber = Join({.delivery = Delivery::kLossless, .max_held = 12});
  const uint64_t id = publisher.stream_id();
  PublishUpTo(publisher, 1, 2);
  std::optional<Frame> held = Must(subscriber->Receive(kAtOnce));
  Loan loan = Must(publisher.Acquire());
  Stamp(loan, 3);

  for (int restart = 0; restart < 2; ++restart) {
    Restart();
    ASSERT_TRUE(Heals(1));
    ASSERT_TRUE(Eventually([&] { return !publisher.orphaned() && !subscriber->orphaned(); }));
  }
  EXPECT_EQ(daemon_.Streams().streams(0).id(), id);
  EXPECT_EQ(Must(publisher.Publish(std::move(loan))), 3);
  Subscriber late = Join({.max_held = 20, .history = 2});
  for (uint64_t stamp = 2; stamp < 100; ++stamp) {
    if (stamp == 50) Must(publisher.SetLayout(LayoutOf(Bytes(1 << 16))));
    ASSERT_EQ(NextStamp(*subscriber), stamp);
    ASSERT_EQ(NextStamp(late), stamp);
    PublishStamped(publisher, stamp + 2);
  }
  EXPECT_EQ(StampOf(Must(Connect().Redeem(Must(held->Share())))), 1);
  held.reset();
  subscriber.reset();
  EXPECT_TRUE(Eventually([&] { return publisher.subscriber_count() == 1; }));
}

TEST_F(HealingTest, FramesOfEarlierPoolsStayInTheWindow) {
  Publisher publisher = Create("s", {.allow_lossless = true});
  Subscriber lagging = Join({.delivery = Delivery::kLossless});
  PublishUpTo(publisher, 1, 2);
  Must(Must(Join().Take(2)).Bind("kept"));
  PublishStamped(publisher, 3);
  Must(publisher.SetLayout(LayoutOf(Bytes(1 << 16))));
  PublishStamped(publisher, 4);

  for (int restart = 0; restart < 2; ++restart) {
    Restart();
    Subscriber late = Join({.wait = kPatience, .history = 4});
    for (uint64_t stamp = 1; stamp <= 4; ++stamp)
      EXPECT_EQ(StampOf(Must(late.Receive(kAtOnce))), stamp);
  }
  ASSERT_TRUE(Heals(1));
  Must(Must(lagging.Take(1)).Bind("oldest"));
  for (uint64_t stamp = 1; stamp < 40; ++stamp) {
    EXPECT_EQ(StampOf(Must(lagging.Receive(kAtOnce))), stamp);
    PublishStamped(publisher, stamp + 4);
  }
  EXPECT_EQ(StampOf(Must(Connect().Open("oldest"))), 1);
  EXPECT_TRUE(Eventually([&] { return daemon_.Streams().streams(0).retired_bytes() == 0; }));
}

TEST_F(HealingTest, AFrameFromBeforeTheRestartHasADescriptorOnlyIfThatWasKept) {
  Publisher publisher = CreateLarge();
  Subscriber plain = Join();
  Subscriber keeping = Join({.keep_descriptors = true});
  const auto descriptor = [](const Frame& frame) { return Must(frame.shared_buffer()).fd(); };
  PublishStamped(publisher, 1);
  const Frame old = Must(plain.Receive(kAtOnce));
  const Frame kept = Must(keeping.Receive(kAtOnce));
  Restart();
  ASSERT_TRUE(Heals(2));
  EXPECT_ERROR(descriptor(old), kUnavailable, "restarted");
  EXPECT_OK(descriptor(kept).status());
  uint64_t stamp = 1;
  EXPECT_TRUE(Eventually([&] {
    PublishStamped(publisher, ++stamp);
    const absl::StatusOr<Frame> fresh = plain.Receive(kAtOnce);
    return fresh.ok() && descriptor(*fresh).ok();
  }));
}

TEST_F(HealingTest, APackedStreamHealsAfterItsClientHasGone) {
  Publisher publisher = Create("s", {.depth = 1000});
  PublishUpTo(publisher, 1, 500);
  Restart();
  Subscriber late = Join({.wait = kPatience, .history = 500});
  EXPECT_EQ(NextStamp(late), 1);
}

TEST_F(HealingTest, ALosslessPrefixSubscriberLosesAndRepeatsNothing) {
  Publisher publisher = CreateLarge("s", {.allow_lossless = true});
  PrefixSubscriber all = Must(Connect().SubscribeAll("", {.delivery = Delivery::kLossless}));
  uint64_t last = 0;
  for (int restart = 0; restart < 4; ++restart) {
    PublishUpTo(publisher, last + 1, last + 2);
    Must(publisher.SetLayout(LayoutOf(Bytes(kLarge << (restart + 1)))));
    PublishStamped(publisher, last + 3);
    daemon_.Kill();
    PublishStamped(publisher, last + 4);
    daemon_.Start();
    ASSERT_TRUE(Heals(1));
    for (int frame = 0; frame < 4; ++frame)
      ASSERT_EQ(StampOf(Must(all.Receive(kPatience))), ++last);
    EXPECT_EQ(Counts(all), std::tuple(last, 0, 0));
  }
}

TEST_F(HealingTest, AFrameInMemoryThatIsNotMappedWaitsForTheNextDaemon) {
  Publisher publisher = CreateLarge();
  Subscriber subscriber = Join();
  for (uint64_t stamp = 1; stamp <= 5; ++stamp) {
    Must(publisher.SetLayout(LayoutOf(Bytes(kLarge << stamp))));
    daemon_.Kill();  // Perhaps before the subscriber has the new memory.
    PublishStamped(publisher, stamp);
    auto frame = std::async(std::launch::async, [&] { return subscriber.Receive(kPatience); });
    daemon_.Start();
    EXPECT_EQ(StampOf(Must(frame.get())), stamp);
    ASSERT_TRUE(Heals(1));
  }
}

TB_ROLE(FollowAllOnCue) {
  PrefixSubscriber all = Must(Connect().SubscribeAll(""));
  Say("subscribed");
  Listen();
  for (absl::StatusOr<StreamEvent> event;
       !event.ok() || event->kind != StreamEvent::Kind::kDeparted;)
    event = all.ReceiveEvent(kPatience);
  Say(absl::StrCat(all.stats().dropped, " dropped"));
}

TEST_F(HealingTest, AFrameWhoseMemoryWentWithTheDaemonAndThePublisherHoldsNoDepartureUp) {
  std::optional<Publisher> publisher = CreateLarge();
  Process follower = Spawn("FollowAllOnCue");
  follower.ReadLine();
  follower.Stop();
  Must(publisher->SetLayout(LayoutOf(Bytes(2 * kLarge))));
  PublishStamped(*publisher, 1);
  daemon_.Kill();
  publisher.reset();
  daemon_.Start();
  follower.Signal(SIGCONT);
  follower.WriteLine("go");
  EXPECT_EQ(follower.ReadLine(), "1 dropped");
}

TEST_F(HealingTest, AFullSubscriberMovesOnFromASeatThatCanGetNoMoreRoom) {
  std::optional<Publisher> publisher = CreateLarge();
  Subscriber subscriber = Join();
  PublishUpTo(*publisher, 1, 4);
  const std::array held = {Must(subscriber.Receive(kAtOnce)), Must(subscriber.Receive(kAtOnce))};
  daemon_.Kill();
  publisher.reset();
  daemon_.Start();
  publisher = CreateLarge();
  Must(publisher->WaitForSubscribers(1, kPatience));
  PublishStamped(*publisher, 5);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), 5);
  EXPECT_EQ(Counts(subscriber), std::tuple(3, 2, 0));
}

TEST_F(HealingTest, ADeadLosslessSubscriberBlocksNobodyThoughThereIsNoDaemon) {
  Publisher publisher = Create("s", {.allow_lossless = true});
  Process dead = Spawn("Drain", {"s"});
  dead.ReadLine();
  daemon_.Kill();
  dead.Kill();
  PublishUpTo(publisher, 1, 20);
  EXPECT_EQ(publisher.subscriber_count(), 0);
  EXPECT_ERROR(publisher.WaitForSubscribers(1, absl::Milliseconds(10)), kAborted, "heals");
  auto wait =
      std::async(std::launch::async, [&] { return publisher.WaitForSubscribers(1, kPatience); });
  daemon_.Start();
  const Subscriber next = Join({.wait = kPatience});
  EXPECT_OK(wait.get());
}

TEST_F(HealingTest, AStoppedSubscriberKeepsItsSeatUntilItDies) {
  Publisher publisher = Create();
  Process holder = Spawn("HoldOneFrame", {"s"});
  holder.ReadLine();
  PublishStamped(publisher, 1);
  EXPECT_EQ(holder.ReadLine(), "1");
  holder.Stop();
  Restart();
  const Subscriber other = Join({.wait = kPatience});
  PublishUpTo(publisher, 2, 100);
  holder.Signal(SIGCONT);
  holder.WriteLine("again");
  EXPECT_EQ(holder.ReadLine(), "1");
  ASSERT_TRUE(Heals(2));

  holder.Stop();
  Restart();
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 1; }));
  holder.Kill();
  EXPECT_TRUE(Heals(1));
}

TEST_F(HealingTest, ASubscriberMovesToAStreamThatIsCreatedAgain) {
  Process first = Spawn("PublishOnCue", {"s"});
  first.ReadLine();
  Subscriber subscriber = Join();
  PrefixSubscriber all = Must(Connect().SubscribeAll(""));
  const int fd = subscriber.fd();
  first.WriteLine("1");
  EXPECT_EQ(first.ReadLine(), "1");
  const Frame old = Must(subscriber.Receive(kPatience));
  daemon_.Kill();
  first.Kill();
  EXPECT_ERROR(subscriber.Receive(kPatience), kAborted, "orphaned");
  EXPECT_TRUE(FallsQuiet(subscriber));

  daemon_.Start();
  Publisher second = Create();
  PublishUpTo(second, 2, 3);
  EXPECT_TRUE(Eventually([&] { return IsReadable(fd); }));
  for (uint64_t stamp = 2; stamp <= 3; ++stamp)
    EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), stamp);
  for (uint64_t stamp = 1; stamp <= 3; ++stamp)
    EXPECT_EQ(StampOf(Must(all.Receive(kPatience))), stamp);
  EXPECT_EQ(subscriber.stream_id(), second.stream_id());
  EXPECT_EQ(Counts(subscriber), std::tuple(3, 0, 0));
  EXPECT_EQ(StampOf(old), 1);
  EXPECT_ERROR(subscriber.Receive(kAtOnce), kDeadlineExceeded, "");
  EXPECT_TRUE(FallsQuiet(subscriber));
  PublishStamped(second, 4);
  EXPECT_TRUE(IsReadable(fd));
}

TEST_F(HealingTest, TheOldPoolGoesWhicheverThreadReceivedFromIt) {
  Process first = Spawn("PublishOnCue", {"s", std::to_string(kLarge)});
  first.ReadLine();
  Subscriber subscriber = Join();
  first.WriteLine("1");
  const auto receive = [&] {
    return Must(Must(subscriber.Receive(kPatience)).shared_buffer()).id();
  };
  const std::string old =
      absl::StrCat("tensorbroker:", std::async(std::launch::async, receive).get(), " ");
  const auto is_mapped = [&old] {
    std::ifstream maps("/proc/self/maps");
    return std::string(std::istreambuf_iterator<char>(maps), {}).find(old) != std::string::npos;
  };
  ASSERT_TRUE(is_mapped());
  daemon_.Kill();
  first.Kill();
  daemon_.Start();
  Publisher second = Create();
  PublishStamped(second, 2);
  EXPECT_TRUE(Eventually([&] { return subscriber.stream_id() == second.stream_id(); }));
  EXPECT_TRUE(Eventually([&] { return !is_mapped(); }));  // The library's thread unmaps it.
}

TEST_F(HealingTest, AHealedPublisherKeepsItsStreamUntilItIsDropped) {
  std::optional<Publisher> old = Create();
  Subscriber subscriber = Join();
  Restart();
  ASSERT_TRUE(Heals(1));
  EXPECT_ERROR(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(8)), .wait = kAtOnce}),
               kAlreadyExists, "has a publisher already");
  PublishStamped(*old, 1);
  EXPECT_EQ(NextStamp(subscriber), 1);
  old.reset();
  Publisher fresh = Create();
  EXPECT_EQ(PublishStamped(fresh, 2), 2);
  EXPECT_EQ(NextStamp(subscriber), 2);
}

TB_ROLE(PublishWithFewDescriptors) {
  const Client client = Connect();
  std::vector<Publisher> publishers;
  const rlimit few{100, 100};
  setrlimit(RLIMIT_NOFILE, &few);
  while (publishers.size() < 30) {
    if (publishers.size() == 3) {  // Its seat is kept, since the share is not used up yet.
      Say("ready");
      Must(publishers[2].WaitForSubscribers(1, kPatience));
    }
    publishers.push_back(Must(
        client.CreateStream(absl::StrCat("s", publishers.size()), {.layout = LayoutOf(Bytes(8))})));
  }
  Say(absl::StrCat(PublishStamped(publishers[2], 1)));
  EXPECT_ERROR(publishers.back().WaitForSubscribers(1, kPatience), kAborted, "RLIMIT_NOFILE");
  Say("orphaned");
  Must(publishers[2].WaitForSubscribers(2, kPatience));
  Say(absl::StrCat(PublishStamped(publishers[2], 2)));
  Listen();
}

TEST_F(HealingTest, PastTheShareOfDescriptorsAStreamGetsANewPoolOrStaysOrphanedAndSaysWhy) {
  Process publisher = Spawn("PublishWithFewDescriptors");
  publisher.ReadLine();
  Subscriber early = Join({}, "s2");
  EXPECT_EQ(publisher.ReadLine(), "1");
  Restart();
  EXPECT_EQ(publisher.ReadLine(), "orphaned");
  Subscriber late = Join({.wait = kPatience, .history = 2}, "s2");
  EXPECT_EQ(publisher.ReadLine(), "2");
  EXPECT_EQ(StampOf(Must(late.Receive(kPatience))), 2);
  ASSERT_TRUE(Eventually([&] { return !early.orphaned(); }));
  for (uint64_t stamp = 1; stamp <= 2; ++stamp)
    EXPECT_EQ(StampOf(Must(early.Receive(kPatience))), stamp);
  publisher.CloseInput();
  EXPECT_EQ(publisher.Wait(), 0);
}

// The daemon has been killed, and the subscriber holds a frame.
class HealingCallTest : public HealingTest {
 protected:
  void SetUp() override {
    publisher_ = CreateLarge();
    subscriber_ = Join();
    PublishStamped(*publisher_, 1);
    frame_ = Must(subscriber_->Receive(kAtOnce));
    daemon_.Kill();
    ASSERT_TRUE(Eventually([&] { return publisher_->orphaned() && subscriber_->orphaned(); }));
  }
  void TearDown() override {
    frame_.reset();
    subscriber_.reset();
    publisher_.reset();
    HealingTest::TearDown();
  }

  std::optional<Publisher> publisher_;
  std::optional<Subscriber> subscriber_;
  std::optional<Frame> frame_;
};

TEST_F(HealingCallTest, ACallThatNeedsTheDaemonHealsItsEndAtOnce) {
  EXPECT_ERROR(frame_->Bind("kept"), kUnavailable, "restarted");

  daemon_.Start();
  daemon_.process().Stop();  // It is there, but slow to answer.
  const std::jthread resume([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    daemon_.process().Signal(SIGCONT);
  });
  Must(publisher_->SetLayout(LayoutOf(Bytes(2 * kLarge))));
  Must(frame_->Bind("kept"));
  EXPECT_FALSE(publisher_->orphaned() || subscriber_->orphaned());
  EXPECT_EQ(StampOf(Must(Connect().Open("kept"))), 1);
}

TEST_F(HealingCallTest, ACallThatWaitsToHealCanBeInterrupted) {
  const UniqueFd mute = Must(ListenUnix(daemon_.dir() + kFdSocket, SOCK_SEQPACKET, 0600, {}));
  for (const std::function<absl::Status()>& call : std::vector<std::function<absl::Status()>>{
           [&] { return publisher_->SetLayout(LayoutOf(Bytes(2 * kLarge))); },
           [&] { return frame_->Share().status(); }}) {
    int asked = 0;  // It is asked every 50 ms, so it outlasts the 100 ms of a brief hello.
    const InterruptScope scope([](void* count) { return ++*static_cast<int*>(count) == 6; },
                               &asked);
    EXPECT_ERROR(call(), kCancelled, "interrupted");
  }
  daemon_.Start();
  EXPECT_TRUE(Heals(1));
}

// The daemon heals a stream, and its answers come after the clients' timeout.
class LateAnswerTest : public HealingTest {
 protected:
  static constexpr absl::Duration kTimeout = absl::Seconds(kSanitized ? 5 : 2);

  Client ConnectByRelay() const {
    return Must(Client::Connect({.runtime_dir = relay_.dir(), .timeout = kTimeout}));
  }
  Publisher CreateByRelay() const {
    return Must(ConnectByRelay().CreateStream("s", {.layout = LayoutOf(Bytes(4096))}));
  }
  void RestartAndStall() {
    daemon_.Kill();
    relay_.set_stalled(true);
    daemon_.Start();
  }
  void AnswerLate() {
    std::this_thread::sleep_for(absl::ToChronoNanoseconds(kTimeout * 1.25));
    relay_.set_stalled(false);
  }

  StallingRelay relay_{daemon_.dir()};
};

TEST_F(LateAnswerTest, ItUndoesNothing) {
  Publisher publisher = CreateByRelay();
  std::optional<Client> client = ConnectByRelay();
  Subscriber subscriber = Must(client->Subscribe("s"));
  PublishStamped(publisher, 1);
  const Frame held = Must(subscriber.Receive(kAtOnce));

  RestartAndStall();
  ASSERT_TRUE(Heals(1));
  // It makes the pool grow before the publisher learns that its stream was adopted.
  auto joining = std::async(std::launch::async, [] { return Join({.max_held = 30}); });
  client.reset();  // So the subscriber's next try finds another session.
  AnswerLate();
  ASSERT_TRUE(Eventually([&] { return !publisher.orphaned() && !subscriber.orphaned(); }));

  Subscriber late = joining.get();
  std::vector<Frame> hoard;
  for (uint64_t stamp = 2; stamp < 60; ++stamp) {
    PublishStamped(publisher, stamp);
    ASSERT_EQ(NextStamp(subscriber), stamp);
    if (hoard.size() < 30) hoard.push_back(Must(late.Receive(kPatience)));
  }
  EXPECT_EQ(StampOf(held), 1);
  EXPECT_EQ(subscriber.stream_id(), publisher.stream_id());
}

TEST_F(LateAnswerTest, AStreamThatIsCreatedAgainMeanwhileHasOnePublisher) {
  Publisher old = CreateByRelay();
  Subscriber subscriber = Join();
  RestartAndStall();
  ASSERT_TRUE(Heals(1));
  AnswerLate();
  EXPECT_ERROR(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(8)), .wait = kAtOnce}),
               kAlreadyExists, "has a publisher already");
  PublishStamped(old, 1);
  EXPECT_EQ(NextStamp(subscriber), 1);
}

}  // namespace

}  // namespace tensorbroker::test
