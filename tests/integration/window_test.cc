// Late joiners, taking frames out of turn, joins by time, and what waiting threads hear.

#include <future>
#include <random>
#include <vector>

#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

namespace {

class WindowTest : public StreamFixture {
 protected:
  static void PublishAt(Publisher& publisher, const std::vector<int64_t>& times) {
    for (const int64_t time : times)
      Must(publisher.Publish(Must(publisher.Acquire()), {.timestamp_ns = time}));
  }
  static std::vector<int64_t> Times(const absl::StatusOr<std::vector<Frame>>& match) {
    std::vector<int64_t> times;
    for (const Frame& frame : Must(match)) times.push_back(frame.timestamp_ns());
    return times;
  }
};

TEST_F(WindowTest, HistoryIsAsMuchAsTheWindowHasAlsoAfterThePublisherHasGone) {
  std::optional<Publisher> publisher = Create("s", {.allow_lossless = true});
  Subscriber none_yet = Join({.history = 3});
  PublishUpTo(*publisher, 1, 10);
  EXPECT_EQ(Counts(none_yet), std::tuple(0, 4, 6));
  Subscriber two = Join({.history = 2});
  EXPECT_EQ(Counts(two), std::tuple(0, 0, 2));
  EXPECT_TRUE(IsReadable(two.fd()));
  EXPECT_EQ(NextStamp(two), 9);
  EXPECT_EQ(StampOf(Must(Join({.delivery = Delivery::kLatest, .history = 1}).Receive(kAtOnce))),
            10);

  publisher.reset();
  ASSERT_TRUE(Eventually([&] { return !daemon_.Streams().streams(0).has_publisher(); }));
  Subscriber all = Join({.delivery = Delivery::kLossless, .history = 1000});
  for (uint64_t stamp = 5; stamp <= 10; ++stamp)
    EXPECT_EQ(StampOf(Must(all.Receive(kAtOnce))), stamp);
  EXPECT_ERROR(all.Receive(kPatience), kUnavailable, "no publisher");
  EXPECT_EQ(Counts(all), std::tuple(6, 0, 0));
}

TEST_F(WindowTest, ItIsKnownBySequenceAndByTime) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  EXPECT_EQ(subscriber.window().newest, 0);
  EXPECT_ERROR(subscriber.TakeNearest(5), kNotFound, "has no frame");
  PublishAt(publisher, {-30, -20, -10, 0, 10, 10, 30, 70});
  const Window window = subscriber.window();
  EXPECT_EQ(std::tuple(window.oldest, window.newest, window.oldest_timestamp_ns,
                       window.newest_timestamp_ns),
            std::tuple(3, 8, -10, 70));
  for (const auto& [time, sequence] : std::vector<std::pair<int64_t, uint64_t>>{
           {INT64_MIN, 3}, {-5, 3}, {-4, 4}, {10, 5}, {50, 7}, {51, 8}, {70, 8}, {INT64_MAX, 8}}) {
    EXPECT_EQ(Must(subscriber.TakeNearest(time)).sequence(), sequence) << time;
  }
  EXPECT_OK(subscriber.TakeNearest(33, absl::Nanoseconds(3)));
  EXPECT_ERROR(subscriber.TakeNearest(34, absl::Nanoseconds(3)), kNotFound, "-10 to 70 ns");
}

TEST_F(WindowTest, AnIdOfAnotherStreamIsRefused) {
  Publisher publisher = Create();
  const Publisher other = Create("other");
  Subscriber subscriber = Join();
  PublishStamped(publisher, 4);
  const Frame frame = Must(subscriber.Take(FrameId{publisher.stream_id(), 1}));
  EXPECT_EQ(StampOf(frame), 4);
  EXPECT_EQ(frame.stream_name(), "s");
  EXPECT_ERROR(subscriber.Take(FrameId{other.stream_id(), 1}), kInvalidArgument,
               "the id of stream");
}

TEST_F(WindowTest, AFrameThatWasTakenIsDeliveredOnceAndNeverDropped) {
  Publisher publisher = Create();
  PublishStamped(publisher, 1);
  Subscriber subscriber = Join();
  Must(subscriber.Take(1));  // From before its time.
  PublishUpTo(publisher, 2, 4);
  for (const uint64_t sequence : {2, 4, 4}) Must(subscriber.Take(sequence));
  EXPECT_EQ(Counts(subscriber), std::tuple(0, 0, 3));
  EXPECT_EQ(NextStamp(subscriber), 2);
  EXPECT_EQ(Counts(subscriber), std::tuple(1, 0, 2));
  PublishUpTo(publisher, 5, 10);
  EXPECT_EQ(Counts(subscriber), std::tuple(2, 1, 6));
}

TEST_F(WindowTest, EveryWaitingThreadHearsOfAnEnd) {
  for (const bool ends : {true, false}) {
    const std::string name = ends ? "ends" : "goes";
    std::optional<Publisher> publisher = Create(name);
    Subscriber subscriber = Join({}, name);
    std::vector<std::future<absl::Status>> waits;
    std::vector<std::atomic<pid_t>> threads(4);
    for (std::atomic<pid_t>& thread : threads) {
      waits.push_back(std::async(std::launch::async, [&] {
        thread = gettid();
        return subscriber.Receive(absl::InfiniteDuration()).status();
      }));
      ASSERT_TRUE(Eventually([&] { return IsAsleep(thread); }));
    }
    ends ? Must(publisher->End()) : publisher.reset();
    for (auto& wait : waits)
      EXPECT_EQ(wait.get().code(),
                ends ? absl::StatusCode::kOutOfRange : absl::StatusCode::kUnavailable);
  }
}

TEST_F(WindowTest, AFrameThatOutlivesItsLosslessSubscriberHoldsNobodyUp) {
  Publisher publisher = Create("s", {.allow_lossless = true});
  std::optional<Subscriber> subscriber = Join({.delivery = Delivery::kLossless});
  PublishStamped(publisher, 1);
  const Frame frame = Must(subscriber->Receive(kAtOnce));
  auto rest = std::async(std::launch::async, [&] { PublishUpTo(publisher, 2, 100); });
  ASSERT_TRUE(Eventually([&] { return subscriber->window().newest == 7; }));
  subscriber.reset();
  rest.get();
  EXPECT_EQ(StampOf(frame), 1);
}

TEST_F(WindowTest, AnExactJoinPassesOverWhatHasNoPartner) {
  Publisher left = Create("left");
  Publisher right = Create("right");
  Subscriber first = Join({.max_held = 1}, "left");
  Subscriber second = Join({.max_held = 1}, "right");
  TimeJoin join = Must(TimeJoin::Create({&first, &second}));
  PublishAt(left, {10, 20, 40, 50});
  EXPECT_ERROR(join.Receive(kAtOnce), kDeadlineExceeded, "\"right\"");
  PublishAt(right, {10, 30, 40, 51});
  EXPECT_EQ(Times(join.Receive(kAtOnce)), std::vector<int64_t>({10, 10}));
  EXPECT_EQ(Times(join.Receive(kAtOnce)), std::vector<int64_t>({40, 40}));
  Must(left.End());
  EXPECT_ERROR(join.Receive(kPatience), kOutOfRange, "\"left\"");
  EXPECT_EQ(join.unmatched(), 3);

  EXPECT_ERROR(TimeJoin::Create({&first}), kInvalidArgument, "2 to 64");
  EXPECT_ERROR(TimeJoin::Create({&first, &first}), kInvalidArgument, "different");
  EXPECT_ERROR(TimeJoin::Create({&first, &second}, absl::Seconds(-1)), kInvalidArgument,
               "negative");
}

TEST_F(WindowTest, AJoinGetsPastATimestampFromTheFuture) {
  Publisher left = Create("left");
  Publisher right = Create("right");
  Subscriber first = Join({}, "left");
  Subscriber second = Join({}, "right");
  TimeJoin join = Must(TimeJoin::Create({&first, &second}));
  PublishAt(left, {9999, 20});
  PublishAt(right, {10, 20});
  EXPECT_EQ(Times(join.Receive(kAtOnce)), std::vector<int64_t>({20, 20}));
}

TEST_F(WindowTest, AJoinGoesOnWhenTimeJumpsBackOnEveryStream) {
  Publisher left = Create("left");
  Publisher right = Create("right");
  Subscriber first = Join({}, "left");
  Subscriber second = Join({}, "right");
  TimeJoin join = Must(TimeJoin::Create({&first, &second}, absl::Nanoseconds(2)));
  for (int lap = 0; lap < 3; ++lap) {
    PublishAt(left, {10, 20, 30});
    PublishAt(right, {11, 21});
    EXPECT_EQ(Times(join.Receive(kAtOnce)), std::vector<int64_t>({10, 11}));
    EXPECT_EQ(Times(join.Receive(kAtOnce)), std::vector<int64_t>({20, 21}));
    EXPECT_ERROR(join.Receive(kAtOnce), kDeadlineExceeded, "\"right\"");
  }
}

TEST_F(WindowTest, AJoinSaysHowFarApartItsStreamsAre) {
  Publisher left = Create("left");
  Publisher right = Create("right");
  Subscriber first = Join({}, "left");
  Subscriber second = Join({}, "right");
  TimeJoin join = Must(TimeJoin::Create({&first, &second}));
  PublishAt(left, {1'000'000});
  PublishAt(right, {301'000'000});
  EXPECT_ERROR(join.Receive(kAtOnce), kDeadlineExceeded, "300ms");
}

TEST_F(WindowTest, TakeNearestIsRightWhenTimestampsFall) {
  Publisher publisher = Create("s", {.depth = 20});
  Subscriber subscriber = Join();
  std::mt19937 random(8);
  std::vector<int64_t> times;
  for (int64_t frame = 0; frame < 200; ++frame) {
    times.push_back(frame % 70 < 30 ? static_cast<int64_t>(random() % 2000) : frame * 10);
    PublishAt(publisher, {times.back()});
    const auto wanted = static_cast<int64_t>(random() % 2000);
    const auto off = [wanted](int64_t time) { return std::abs(time - wanted); };
    const auto window = absl::MakeSpan(times).last(std::min<size_t>(times.size(), 20));
    ASSERT_EQ(off(Must(subscriber.TakeNearest(wanted)).timestamp_ns()),
              off(std::ranges::min(window, {}, off)));
  }
}

TEST_F(WindowTest, AJoinGivesEachSlowFrameItsNearestFastOne) {
  Publisher lidar = Create("lidar", {.depth = 50});
  Publisher imu = Create("imu", {.depth = 2000});
  Subscriber slow = Join({}, "lidar");
  Subscriber fast = Join({}, "imu");
  TimeJoin join = Must(TimeJoin::Create({&fast, &slow}, absl::Nanoseconds(25)));
  std::mt19937 random(3);
  std::vector<int64_t> scans;
  for (int64_t scan = 1; scan <= 50; ++scan)
    scans.push_back(scan * 100 + static_cast<int>(random() % 20));
  PublishAt(lidar, scans);
  for (int64_t time = 0; time < 5200; time += 5) PublishAt(imu, {time});
  for (const int64_t scan : scans) {
    ASSERT_EQ(Times(join.Receive(kAtOnce)), std::vector<int64_t>({(scan + 2) / 5 * 5, scan}));
  }
}

}  // namespace

}  // namespace tensorbroker::test
