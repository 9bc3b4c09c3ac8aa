// How much of a stream's memory has pages, and when that goes back.

#include <deque>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

class ResidentTest : public StreamFixture {
 protected:
  static constexpr int64_t kFrame = 1 << 20;

  using StreamFixture::StreamFixture;

  static Publisher Camera(StreamOptions options = {}) {
    options.layout = LayoutOf(Bytes(kFrame));
    return Must(Connect().CreateStream("s", options));
  }

  // Has frames flow to readers that keep up, until `done`.
  static bool FlowsUntil(Publisher& publisher, absl::Span<Subscriber> readers,
                         absl::FunctionRef<bool()> done) {
    return Eventually([&] {
      const uint64_t sequence = PublishStamped(publisher, 7);
      for (Subscriber& reader : readers)
        EXPECT_EQ(Must(reader.Receive(kPatience)).sequence(), sequence);
      absl::SleepFor(absl::Milliseconds(10));
      return done();
    });
  }

  double ResidentFrames() const { return static_cast<double>(Info().resident_bytes()) / kFrame; }
};

TEST_F(ResidentTest, ASlowReaderGetsMoreAndThatGoesBack) {
  Publisher publisher = Camera();
  std::array readers = {Join(), Join(), Join()};
  EXPECT_TRUE(FlowsUntil(publisher, absl::MakeSpan(readers),
                         [&] { return Info().age_seconds() > 2 && ResidentFrames() <= 3.5; }));
  EXPECT_GT(Info().bytes(), 8 * kFrame);

  PublishUpTo(publisher, 1, 6);
  EXPECT_GE(ResidentFrames(), 6);
  for (Subscriber& reader : readers) {
    for (uint64_t stamp = 1; stamp <= 6; ++stamp)
      EXPECT_EQ(StampOf(Must(reader.Receive(kAtOnce))), stamp);
  }
  EXPECT_TRUE(
      FlowsUntil(publisher, absl::MakeSpan(readers), [&] { return ResidentFrames() <= 3.5; }));
  EXPECT_LE(daemon_.Stats().resident_bytes(), 4 * kFrame);
}

TEST_F(ResidentTest, ADepthThatIsGivenIsKeptWhateverTheReadersDo) {
  Publisher publisher = Camera({.depth = 5});
  std::array readers = {Join()};
  EXPECT_TRUE(
      FlowsUntil(publisher, absl::MakeSpan(readers), [&] { return Info().age_seconds() > 2.5; }));
  const Window window = Join().window();
  EXPECT_EQ(window.newest - window.oldest, 4);
}

TEST_F(ResidentTest, EarlierFramesAreKeptForAReaderThatHasLookedBack) {
  Publisher publisher = Camera();
  std::array readers = {Join()};
  EXPECT_TRUE(
      FlowsUntil(publisher, absl::MakeSpan(readers), [&] { return Info().age_seconds() > 2.5; }));
  const uint64_t newest = readers[0].window().newest;
  int frames = 0;
  FlowsUntil(publisher, absl::MakeSpan(readers), [&] { return ++frames == 20; });
  EXPECT_OK(readers[0].Take(newest + 15));
  EXPECT_ERROR(readers[0].Take(newest + 14), kNotFound, "backlog");
}

TEST_F(ResidentTest, SamplesTakeLittleMemoryAndTwoObjects) {
  Publisher publisher = Must(Connect().CreateStream("s", {.layout = LayoutOf(Bytes(64))}));
  PublishUpTo(publisher, 1, 10'000);
  EXPECT_LE(daemon_.Stats().resident_bytes(), 64 << 10);
  EXPECT_EQ(daemon_.Stats().buffers(), 1);  // Beside its board.
}

TEST_F(ResidentTest, AFrameOfAnySizeAffectsNoOtherLoanAndItsMemoryGoesAfterwards) {
  Publisher publisher = Camera();
  std::array readers = {Join()};
  const uint64_t reserved = Info().bytes();
  Loan usual = Must(publisher.Acquire());
  Loan large = Must(publisher.Acquire(Must(Layout::Create(LayoutOf(Bytes(9 * kFrame))))));
  Stamp(usual, 1);
  Stamp(large, 2);
  Must(publisher.Publish(std::move(large)));
  Must(publisher.Publish(std::move(usual)));
  for (const auto& [stamp, size] : {std::pair{2, 9 * kFrame}, {1, kFrame}}) {
    const Frame frame = Must(readers[0].Receive(kPatience));
    EXPECT_EQ(StampOf(frame), stamp);
    EXPECT_EQ(frame.layout().total_bytes(), size);
  }
  EXPECT_EQ(publisher.layout().total_bytes(), kFrame);
  EXPECT_LE(Info().bytes(), reserved + 10 * kFrame);
  EXPECT_TRUE(
      FlowsUntil(publisher, absl::MakeSpan(readers), [&] { return Info().bytes() == reserved; }));
}

TEST_F(ResidentTest, FramesGrowAndShrinkAnyNumberOfTimes) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  std::deque<Frame> held;
  for (int64_t stamp = 1; stamp <= 1500; ++stamp) {
    const int64_t size = 8 * (stamp % 2 == 0 ? 1 + stamp % 50 : 20 * stamp);
    Loan loan = Must(publisher.Acquire(Must(Layout::Create(LayoutOf(Bytes(size))))));
    Stamp(loan, stamp);
    Must(publisher.Publish(std::move(loan)));
    ASSERT_EQ(held.emplace_back(Must(subscriber.Receive(kPatience))).layout().total_bytes(), size);
    ASSERT_EQ(StampOf(held.front()), held.front().sequence());
    if (held.size() == 3) held.pop_front();
  }
}

class TwoGigabyteTest : public ResidentTest {
 protected:
  // The default of a machine with 2 GB, of which the kernel keeps a tenth.
  TwoGigabyteTest() : ResidentTest({.config = "budget_mib: 1380"}) {}
};

TEST_F(TwoGigabyteTest, SixCamerasOf4kWithThreeReadersEachFit) {
  constexpr int64_t k4k = int64_t{3840} * 2160 * 3 / 2;
  std::vector<Publisher> cameras;
  std::vector<Subscriber> readers;
  for (int camera = 0; camera < 6; ++camera) {
    const std::string name = absl::StrCat("cam", camera);
    cameras.push_back(Must(Connect().CreateStream(name, {.layout = Nv12(3840, 2160)})));
    for (int reader = 0; reader < 3; ++reader) readers.push_back(Join({}, name));
  }
  EXPECT_LE(daemon_.Stats().resident_bytes(), 6 * 3.5 * k4k);
}

}  // namespace
}  // namespace tensorbroker::test
