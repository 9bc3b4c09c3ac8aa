// Copy-on-write mappings, the arrays of loans, and the clones that are used again.

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "shm/os/unique_fd.h"
#include "tensorbroker/dlpack.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

constexpr int64_t kLargeFrameBytes = 3 << 20;

struct Ends {
  Ends(const Client& client, int64_t bytes)
      : publisher(Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(bytes))}))),
        subscriber(Must(client.Subscribe("s"))) {}

  Frame Next(uint64_t stamp) {
    PublishStamped(publisher, stamp);
    return Must(subscriber.Receive(kPatience));
  }

  // Each frame is written through a private mapping, and its loan after it has been published.
  void ExpectWritesStayPrivate(uint64_t frames) {
    for (uint64_t stamp = 1; stamp <= frames; ++stamp) {
      Loan loan = Must(publisher.Acquire());
      Mapping array = Must(loan.Map(MapMode::kReadWrite));
      ASSERT_OK(array.KeepForArray());
      Stamp(loan, stamp);
      Must(publisher.Publish(std::move(loan)));
      EXPECT_EQ(std::exchange(array.bytes()[0], std::byte{0xff}), static_cast<std::byte>(stamp));

      const Frame frame = Must(subscriber.Receive(kPatience));
      const TensorMapping own = Must(Must(frame.tensor()).MapCopyOnWrite());
      EXPECT_EQ(std::exchange(own.bytes()[0], std::byte{0xee}), static_cast<std::byte>(stamp));
      EXPECT_EQ(StampOf(frame), stamp);
    }
  }

  Publisher publisher;
  Subscriber subscriber;
};

using PrivatePagesTest = DaemonTest;

TEST_F(PrivatePagesTest, NoWriteReachesALargeFrame) {
  Ends(Connect(), kLargeFrameBytes).ExpectWritesStayPrivate(12);
}

TEST_F(PrivatePagesTest, NoWriteReachesASmallFrame) {
  Ends(Connect(), 64).ExpectWritesStayPrivate(40);
}

int64_t LockedKibibytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmLck:";) continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes;
}

TB_ROLE(WritePrivatelyWithLockedMemory) {
  ExpectCopyOnWrite();
  Ends ends(Connect(), 1 << 20);
  ends.ExpectWritesStayPrivate(12);
  if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0) return;  // Only root may lock that much.
  ends.ExpectWritesStayPrivate(12);
  const int64_t before = LockedKibibytes();
  ends.ExpectWritesStayPrivate(100);
  EXPECT_LT(LockedKibibytes() - before, 32 << 10);
}

TEST_F(PrivatePagesTest, LockedMemoryIsNeitherStaleNorCountedTwice) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizers make mlockall do nothing";
#endif
  EXPECT_EQ(Spawn("WritePrivatelyWithLockedMemory").Wait(), 0);
}

TEST_F(PrivatePagesTest, APageIsSharedUntilItIsWritten) {
  const Client client = Connect();
  const Tensor owners = Must(client.CreateTensor(Bytes(kLargeFrameBytes)));
  Must(owners.Bind("a"));
  const Tensor opened = Must(client.Open("a"));
  const TensorMapping first = Must(opened.MapCopyOnWrite());
  const TensorMapping second = Must(Must(opened.Slice(0, 0, 100)).MapCopyOnWrite());
  first.bytes().front() = std::byte{1};
  EXPECT_EQ(second.bytes().front(), std::byte{0});

  const TensorMapping shared = Must(owners.Map(MapMode::kReadWrite));
  EXPECT_EQ(std::exchange(shared.bytes().front(), std::byte{2}), std::byte{0});
  shared.bytes().back() = std::byte{2};
  EXPECT_EQ(first.bytes().front(), std::byte{1});
  EXPECT_EQ(first.bytes().back(), std::byte{2});
}

TEST_F(PrivatePagesTest, RangesThatDoNotOverlapShareAMapping) {
  const Client client = Connect();
  Must(Must(client.CreateTensor({DType::kUint8, {5000, 64}})).Bind("rows"));
  const Tensor opened = Must(client.Open("rows"));
  std::vector<TensorMapping> rows;
  for (int64_t row = 0; row < 5000; ++row) {
    rows.push_back(Must(Must(opened.Select(0, row)).MapCopyOnWrite()));
    ASSERT_EQ(rows.back().data(), rows.front().data() + 64 * row);
  }
}

TEST_F(PrivatePagesTest, ACloneIsUsedAgainUnlessItWasPassedOn) {
  const Client client = Connect();
  Ends ends(client, kLargeFrameBytes);
  const std::string ticket = Must(Must(ends.Next(1).Clone()).Share());
  const auto exported =
      Must(Duplicate(Must(Must(Must(ends.Next(2).Clone()).shared_buffer()).fd())));
  for (uint64_t stamp = 3; stamp < 9; ++stamp)
    EXPECT_EQ(StampOf(Must(ends.Next(stamp).Clone())), stamp);
  EXPECT_EQ(StampOf(Must(client.Redeem(ticket))), 1);
  uint64_t first_word = 0;
  ASSERT_EQ(pread(exported.get(), &first_word, sizeof(first_word), 0), sizeof(first_word));
  EXPECT_EQ(first_word, 2);
}

TEST(PrivatePagesBudgetTest, ASpareCloneMakesRoomAndGoesByItself) {
  TestDaemon daemon({.config = "budget_mib: 160"});
  const Client client = Connect();
  {
    Ends ends(client, 8 << 20);
    std::vector<TensorSet> clones;
    const Frame frame = ends.Next(1);
    while (true) {
      absl::StatusOr<TensorSet> clone = frame.Clone();
      if (!clone.ok()) break;
      clones.push_back(*std::move(clone));
    }
    ASSERT_FALSE(clones.empty());
    clones.pop_back();
    EXPECT_OK(client.CreateTensor(Bytes(8 << 20)));
  }
  EXPECT_TRUE(daemon.BecomesEmpty());
}

}  // namespace
}  // namespace tensorbroker::test
