// The two halves of the stream protocol, stepped by hand through what real timing rarely gives.

#include <sys/mman.h>
#include <unistd.h>

#include <numeric>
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

  ProtocolTest() {
    LendingOrder order{.slots = std::vector<uint32_t>(geometry_.slots()),
                       .batch = geometry_.slots()};
    std::iota(order.slots.begin(), order.slots.end(), 0);
    writer_.SwapOrder(order);
  }

  Reader Admit(bool lossless = false, uint32_t backlog = 10) {
    const UniqueFd seat = ZeroedFile(sizeof(SeatWords));
    std::vector<SubscriberEntry> subscribers = writer_.subscribers();
    subscribers.push_back({.link = std::make_shared<SeatLink>(Must(Seat::Map(seat.get()))),
                           .room = 2,
                           .backlog = backlog,
                           .lossless = lossless});
    subscribers.back().link->seat.Admit(writer_.window().head, /*version=*/1, /*room=*/2);
    writer_.SwapSubscribers(subscribers);
    return {MapBoard(),
            std::make_shared<OwnSeat>(
                OwnSeat{.seat = Must(Seat::Map(seat.get())), .lossless = lossless}),
            backlog};
  }

  bool HasFreeSlot(absl::FunctionRef<bool(uint32_t)> usable = [](uint32_t) { return true; }) {
    writer_.FindFreeSlots(usable);
    return writer_.KnowsFreeSlot();
  }

  void Publish(int frames) {
    for (int frame = 0; frame < frames; ++frame) {
      ASSERT_TRUE(HasFreeSlot());
      const uint32_t slot = writer_.Lend();
      writer_.Publish(slot);
      writer_.Return(slot);
    }
  }

  uint32_t TrimmedLength() {
    writer_.Survey();
    return writer_.board().window().length;
  }

  const Geometry geometry_ = Must(Geometry::Create(/*depth=*/10, /*loans=*/1, /*slots=*/23));
  const UniqueFd board_ = ZeroedFile(Board::SizeFor(geometry_));
  Writer writer_{MapBoard()};
};

TEST_F(ProtocolTest, RingsOnceForEachNap) {
  const Reader reader = Admit();
  const SeatWords& words = reader.seat().words();
  for (int nap = 0; nap < 3; ++nap) {
    const uint32_t before = words.bell;
    reader.own()->Sleep([this] { return Publish(5), false; }, Deadline::Never());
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
      writer_.subscribers().front().link->AwaitCursor(wanted, Deadline::Never());
    });
    while (words.stalled == 0) std::this_thread::yield();
    EXPECT_EQ(wakes_in_three_frames(), 1);
  }
}

TEST_F(ProtocolTest, OneLostRaceDropsOnlyWhatLeftTheWindow) {
  const Reader reader = Admit();
  Publish(10);
  const Window before = reader.window();
  Publish(1);
  EXPECT_FALSE(reader.Take(1, before, 0));
  EXPECT_EQ(reader.TakeNext(0).sequence, 2);
}

TEST_F(ProtocolTest, TwoLostRacesMoveAwayFromTheWindowsEdge) {
  const Reader reader = Admit();
  Publish(10);
  // As a publisher would that got to each of these entries just before the subscriber.
  for (const uint64_t lost : {1, 2})
    Board::WriteEntry(writer_.board().FarEntry(lost), lost + 11, 0);
  const Claimed frame = reader.TakeNext(0);
  EXPECT_EQ(frame.sequence, 6);
  reader.Pass(frame.sequence);
  reader.CountDelivery();
  const Tally tally = reader.seat().Count(10, reader.seat().Pending(reader.window()));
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

TEST_F(ProtocolTest, ALosslessSeatThatGoesBackBeforeItsAdmissionBlocksAtOnce) {
  Publish(10);
  const Reader reader = Admit(/*lossless=*/true);
  EXPECT_EQ(writer_.Blocker(), nullptr);
  reader.Rewind(1);
  EXPECT_TRUE(writer_.MayBeBlocked());
  EXPECT_NE(writer_.Blocker(), nullptr);
}

TEST_F(ProtocolTest, TheNextSlotIsAnnouncedAndTheWindowStaysWhole) {
  const Reader reader = Admit();
  for (int frame = 0; frame < 40; ++frame) {
    Publish(1);
    ASSERT_TRUE(HasFreeSlot());
    const Window window = reader.window();
    EXPECT_EQ(reader.board().LikelySlotOf(window.head + 1), writer_.free_slot());
    EXPECT_FALSE(reader.Take(window.head + 1, window, 0));
    EXPECT_TRUE(reader.Take(window.tail(), window, 0));
    reader.Release(0);
  }
}

TEST_F(ProtocolTest, AFrameIsInTheSlotThatWasPublishedAndNotTheOneAnnounced) {
  const Reader reader = Admit();
  ASSERT_TRUE(HasFreeSlot());
  writer_.Lend();
  const uint32_t second = writer_.Lend();
  ASSERT_NE(reader.board().LikelySlotOf(1), second);
  writer_.Publish(second);
  EXPECT_EQ(reader.TakeNext(0).slot, second);
}

TEST_F(ProtocolTest, TheWindowKeepsWhatASubscriberWantsAndNoMore) {
  writer_.set_least_window(1);
  const Reader reader = Admit(/*lossless=*/false, /*backlog=*/15);
  Publish(20);
  EXPECT_EQ(TrimmedLength(), 15);
  reader.Pass(16);
  EXPECT_EQ(TrimmedLength(), 15);  // It may yet look back.
  reader.seat().words().forward_only = 1;
  EXPECT_EQ(TrimmedLength(), 4);
  const Window before = reader.window();
  reader.seat().words().cursor = UINT64_MAX;
  EXPECT_EQ(TrimmedLength(), 1);
  EXPECT_FALSE(reader.Take(17, before, 0));
  reader.seat().words().cursor = 1;  // The tail never moves back.
  EXPECT_EQ(TrimmedLength(), 1);
}

TEST_F(ProtocolTest, AWindowYieldsNeitherItsNewestFrameNorALosslessOne) {
  const Reader reader = Admit(/*lossless=*/true);
  Publish(5);
  EXPECT_FALSE(writer_.YieldFrame());
  reader.Pass(5);
  for (int frame = 0; frame < 4; ++frame) EXPECT_TRUE(writer_.YieldFrame());
  EXPECT_FALSE(writer_.YieldFrame());
}

TEST_F(ProtocolTest, ASlotThatWasUnusableIsFoundAgain) {
  EXPECT_FALSE(HasFreeSlot([](uint32_t) { return false; }));
  for (const uint32_t wanted : {7, 3}) {
    ASSERT_TRUE(HasFreeSlot([wanted](uint32_t slot) { return slot == wanted; }));
    EXPECT_EQ(writer_.Lend(), wanted);
  }
  EXPECT_FALSE(HasFreeSlot([](uint32_t slot) { return slot == 7; }));
}

}  // namespace
}  // namespace tensorbroker::test
