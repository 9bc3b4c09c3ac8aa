// The two halves of the stream protocol, stepped by hand through what real timing rarely gives.

#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "gtest/gtest.h"
#include "shm/stream/reader.h"
#include "shm/stream/writer.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::test {
namespace {

using namespace stream;  // NOLINT(google-build-using-namespace)

UniqueFd ZeroedFile(size_t size) {
  UniqueFd file(memfd_create("test", MFD_CLOEXEC));
  EXPECT_EQ(ftruncate(file.get(), static_cast<off_t>(size)), 0);
  return file;
}

class ProtocolTest : public testing::Test {
 protected:
  Board MapBoard() const { return Must(Board::Map(board_.get(), geometry_, /*writable=*/true)); }

  Reader Admit(bool lossless = false) {
    const UniqueFd seat = ZeroedFile(sizeof(SeatWords));
    SubscriberEntries subscribers = writer_.subscribers();
    subscribers.emplace_back(
        new SubscriberEntry{.seat = Must(Seat::Map(seat.get(), 1)), .lossless = lossless});
    writer_.SwapSubscribers(subscribers);
    return Reader(
        {.board = MapBoard(), .seat = Must(Seat::Map(seat.get(), 1)), .lossless = lossless});
  }

  void Publish(int frames) {
    for (int frame = 0; frame < frames; ++frame) {
      ASSERT_TRUE(writer_.HasFreeSlot());
      const uint32_t slot = writer_.Lend(/*generation=*/1);
      writer_.Publish(slot);
      writer_.Return(slot);
    }
  }

  const Geometry geometry_ = Must(Geometry::Create(/*depth=*/10, /*loans=*/1, /*slots=*/13));
  const UniqueFd board_ = ZeroedFile(Board::SizeFor(geometry_));
  Writer writer_{MapBoard()};
};

TEST_F(ProtocolTest, RingsOnceForEachNap) {
  const Reader reader = Admit();
  const SeatWords& words = reader.seat().words();
  for (int nap = 0; nap < 3; ++nap) {
    const uint32_t before = words.bell;
    reader.Sleep([this] { return Publish(5), false; }, Deadline::Never());
    EXPECT_EQ(words.bell - before, 1);
  }
}

TEST_F(ProtocolTest, WakesAPublisherOnceForEachStall) {
  const Reader reader = Admit(/*lossless=*/true);
  SeatWords& words = reader.seat().words();
  const auto wakes_in_three_frames = [&] {
    const uint32_t before = words.progress;
    for (int frame = 0; frame < 3; ++frame) reader.Pass(reader.seat().Cursor());
    return words.progress - before;
  };
  for (int stall = 0; stall < 2; ++stall) {
    const std::jthread publisher([this, wanted = reader.seat().Cursor() + 100] {
      writer_.subscribers().front()->AwaitCursor(wanted, Deadline::Never());
    });
    while (words.stalled == 0) std::this_thread::yield();
    EXPECT_EQ(wakes_in_three_frames(), 1);
  }
}

TEST_F(ProtocolTest, OneLostRaceDropsOnlyWhatLeftTheWindow) {
  const Reader reader = Admit();
  Publish(10);
  const uint64_t newest = reader.head();
  Publish(1);
  EXPECT_EQ(reader.TakeNext(newest, 0).sequence, 2);
}

TEST_F(ProtocolTest, TwoLostRacesMoveAwayFromTheWindowsEdge) {
  const Reader reader = Admit();
  Publish(10);
  // As a publisher would that got to each of these entries just before the subscriber.
  for (const uint64_t lost : {1, 2}) Board::WriteEntry(writer_.board().EntryOf(lost), lost + 11, 0);
  const Claimed frame = reader.TakeNext(reader.head(), 0);
  EXPECT_EQ(frame.sequence, 6);
  reader.Pass(frame.sequence);
  reader.CountDelivery();
  const Tally tally = reader.seat().Count(reader.head(), geometry_);
  EXPECT_EQ(std::tuple(tally.delivered, tally.dropped, tally.pending), std::tuple(1, 5, 4));
}

TEST_F(ProtocolTest, ALosslessSeatBlocksThoughNoneDidWhenLastLookedAt) {
  EXPECT_EQ(writer_.Blocker(), nullptr);
  EXPECT_FALSE(writer_.MayBeBlocked());
  const Reader reader = Admit(/*lossless=*/true);
  Publish(9);
  EXPECT_EQ(writer_.Blocker(), nullptr);
  Publish(1);
  EXPECT_TRUE(writer_.MayBeBlocked());
  EXPECT_NE(writer_.Blocker(), nullptr);
}

TEST_F(ProtocolTest, TheNextSlotIsAnnouncedAndTheWindowStaysWhole) {
  const Reader reader = Admit();
  for (int frame = 0; frame < 40; ++frame) {
    Publish(1);
    ASSERT_TRUE(writer_.HasFreeSlot());
    const uint64_t head = reader.head();
    EXPECT_EQ(reader.board().LikelySlotOf(head + 1), writer_.free_slot());
    EXPECT_FALSE(reader.Take(head + 1, head, 0));
    EXPECT_TRUE(reader.Take(geometry_.Oldest(head), head, 0));
    reader.Release(0);
  }
}

TEST_F(ProtocolTest, AFrameIsInTheSlotThatWasPublishedAndNotTheOneAnnounced) {
  const Reader reader = Admit();
  ASSERT_TRUE(writer_.HasFreeSlot());
  writer_.Lend(/*generation=*/1);
  const uint32_t second = writer_.Lend(/*generation=*/1);
  ASSERT_NE(reader.board().LikelySlotOf(1), second);
  writer_.Publish(second);
  EXPECT_EQ(reader.TakeNext(reader.head(), 0).slot, second);
}

TEST_F(ProtocolTest, ASlotThatWasUnusableIsFoundAgain) {
  EXPECT_FALSE(writer_.HasFreeSlot([](uint32_t) { return false; }));
  for (const uint32_t wanted : {7, 3}) {
    ASSERT_TRUE(writer_.HasFreeSlot([wanted](uint32_t slot) { return slot == wanted; }));
    EXPECT_EQ(writer_.Lend(/*generation=*/1), wanted);
  }
  EXPECT_FALSE(writer_.HasFreeSlot([](uint32_t slot) { return slot == 7; }));
}

}  // namespace
}  // namespace tensorbroker::test
