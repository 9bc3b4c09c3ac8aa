// An input is the bytes of a seat. A publisher's writer and the daemon read it, while a sound
// subscriber must get every frame and keep the one that it holds.

#include <numeric>

#include "shm/stream/reader.h"
#include "shm/stream/writer.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/local_daemon.h"
#include "tests/support/stamp.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

constexpr uint32_t kMaxHeld = 3;
// No slot is to spare beside the sound subscriber's two.
const stream::Geometry kGeometry = Must(stream::Geometry::Create(2, 1, 2 + 1 + 2 + kMaxHeld));

// The library only sets it up. Each input has a new Writer, since one remembers cursors.
struct Stage {
  stream::Board MapBoard() const { return Must(stream::Board::Map(board_fd, kGeometry, true)); }

  LocalDaemon daemon;
  Client client = Must(Client::Connect());
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(test::Bytes(64)),
                                                       .depth = kGeometry.depth(),
                                                       .loans = kGeometry.loans(),
                                                       .slots = kGeometry.slots()}));
  std::array<Subscriber, 2> subscribers = {Must(client.Subscribe("s", {.max_held = 2})),
                                           Must(client.Subscribe("s", {.max_held = kMaxHeld}))};
  int board_fd = daemon.BoardOf("s");
  stream::Reader sound{
      MapBoard(),
      std::make_shared<stream::OwnSeat>(stream::OwnSeat{std::move(daemon.SeatsOf("s").front())}),
      /*backlog=*/0};
  std::vector<stream::SubscriberEntry> entries = [this] {
    std::vector<stream::SubscriberEntry> made;
    for (stream::Seat& seat : daemon.SeatsOf("s")) {
      made.push_back({.link = std::make_shared<stream::SeatLink>(std::move(seat)),
                      .room = made.empty() ? 2 : kMaxHeld,
                      .backlog = kGeometry.depth()});
    }
    return made;
  }();
};

void Overwrite(const stream::Seat& seat, std::string bytes) {
  bytes.resize(sizeof(stream::SeatWords));
  bytes.copy(reinterpret_cast<char*>(&seat.words()), bytes.size());
}

void PublishPast(const Stage& stage, std::string_view input, bool lossless) {
  std::vector<stream::SubscriberEntry> entries = stage.entries;
  entries.back().lossless = lossless;
  stream::SeatLink& broken = *entries.back().link;
  broken.rung = broken.woken = 0;
  Overwrite(broken.seat, std::string(input));
  Overwrite(stage.sound.seat(), "");
  stage.sound.board().SetWindow({});
  stream::Writer writer(stage.MapBoard());
  writer.SwapSubscribers(entries);
  writer.set_least_window(1);  // So that the seats decide how long it is.
  stream::LendingOrder order{.slots = std::vector<uint32_t>(kGeometry.slots()), .batch = 3};
  std::iota(order.slots.begin(), order.slots.end(), 0);
  writer.SwapOrder(order);

  stream::Claimed held;
  for (uint32_t frame = 0; frame <= kGeometry.slots(); ++frame) {
    if (const stream::SubscriberEntry* blocker = writer.Blocker()) {
      Check(lossless && blocker->link.get() == &broken);  // The publisher allowed that.
      return broken.AwaitCursor(blocker->WantedCursor(writer.window().head), Deadline::At(0));
    }
    writer.FindFreeSlots([](uint32_t) { return true; });
    Check(writer.KnowsFreeSlot());
    const uint32_t slot = writer.Lend();
    Check(!held || slot != held.slot);
    const uint64_t sequence = writer.Publish(slot);
    writer.Return(slot);
    const stream::Claimed taken = stage.sound.TakeNext(held ? 1 : 0);
    Check(taken.sequence == sequence && taken.slot == slot);
    stage.sound.Pass(sequence);
    if (!held) held = taken;
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  stream::SeatWords words{};
  words.admitted = 1;
  words.asleep = words.armed = words.forward_only = 1;
  words.awaited = 1;
  words.cursor = uint64_t{1} << 40;
  for (uint32_t claim = 0; claim <= kMaxHeld; ++claim) words.claims[claim] = claim + 1;
  return {{reinterpret_cast<char*>(&words), reinterpret_cast<char*>(&words + 1)}};
}

void Try(std::string_view input) {
  static Stage stage;
  PublishPast(stage, input, /*lossless=*/input.size() % 2 != 0);
  const v1::StreamInfo report = stage.daemon.Inspect("s");
  for (const v1::SubscriberInfo& subscriber : report.subscribers()) {
    Check(std::cmp_less_equal(subscriber.held_size(), subscriber.max_held()));
    Check(subscriber.delivered() + subscriber.dropped() + subscriber.pending() <=
          report.published());
  }
}

}  // namespace tensorbroker::fuzz
