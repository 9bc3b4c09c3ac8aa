// Streams under chaos. Publishers and subscribers come and go by themselves too, so streams are
// created, taken over, grown, ended and freed. A frame's stamp is also its timestamp, and its
// source is the id that its publisher expects it to get.

#include <deque>
#include <utility>

#include "tests/chaos/worker.h"
#include "tests/support/stamp.h"

namespace tensorbroker::chaos {
namespace {

constexpr int kStreams = 2;
constexpr uint32_t kMostFramesHeld = 3;
constexpr absl::Duration kMoment = absl::Milliseconds(2);
constexpr std::array<std::pair<Delivery, Work>, 3> kDeliveries = {
    {{Delivery::kQueue, kQueued}, {Delivery::kLatest, kLatest}, {Delivery::kLossless, kLossless}}};

std::string SomeStream(Dice& dice) { return absl::StrCat("stream", dice.Below(kStreams)); }
LayoutSpec SomeLayout(Dice& dice) { return LayoutOf(test::Bytes(2048 << dice.Below(4))); }

// Gives the sequence number of the last frame, which is `last` if a lossless subscriber is behind.
uint64_t PublishOne(Shift& shift, Publisher& publisher, uint64_t last) {
  Loan loan = Must(publisher.Acquire(absl::ZeroDuration()));  // There is always room.
  const uint64_t stamp = shift.dice.Any();
  test::Stamp(loan, stamp);
  const FrameId expected = last == 0 ? FrameId{} : FrameId{publisher.stream_id(), last + 1};
  const absl::StatusOr<uint64_t> sequence = publisher.Publish(
      std::move(loan),
      {.timestamp_ns = static_cast<int64_t>(stamp), .source = expected, .timeout = kMoment});
  if (absl::IsDeadlineExceeded(sequence.status())) return last;
  Require(Must(sequence) == last + 1 || last == 0, "frame ", *sequence, " followed ", last);
  shift.arena.Count(kPublished);
  return *sequence;
}

void PublishAWhile(Shift& shift, Publisher publisher) {
  for (uint64_t last = 0; shift.Next() && !shift.dice.OneIn(1000);) {
    last = PublishOne(shift, publisher, last);
    if (shift.dice.OneIn(300)) Must(publisher.SetLayout(SomeLayout(shift.dice)));
    if (shift.dice.OneIn(6)) shift.Rest(3000);
  }
  Require(!publisher.orphaned(), "a publisher was orphaned");
  if (shift.dice.OneIn(4)) Must(publisher.End());
}

void CheckFrame(const Frame& frame) {
  Require(test::StampOf(frame) == static_cast<uint64_t>(frame.timestamp_ns()), "frame ",
          frame.sequence(), " has another frame's bytes");
  Require(frame.source() == FrameId{} || frame.source() == frame.id(), "frame ", frame.sequence(),
          " has the header of frame ", frame.source().sequence);
}

void ReceiveAWhile(Shift& shift, Subscriber subscriber, uint32_t max_held, Work work) {
  std::deque<Frame> held;
  const auto release = [&](const auto& frame) {
    CheckFrame(*frame);
    held.erase(frame);
    shift.arena.Count(work);
  };
  uint64_t last = 0;
  uint64_t received = 0;
  while (shift.Next() && !shift.dice.OneIn(300)) {
    // Mostly the newest goes, so the others are held long after they have left the window.
    if (held.size() == max_held) release(shift.dice.OneIn(20) ? held.begin() : held.end() - 1);
    absl::StatusOr<Frame> frame = subscriber.Receive(kMoment);
    const absl::Status& why = frame.status();
    if (absl::IsDeadlineExceeded(why) || absl::IsUnavailable(why) || absl::IsOutOfRange(why)) {
      continue;
    }
    CheckFrame(held.emplace_back(Must(std::move(frame))));
    const uint64_t sequence = held.back().sequence();
    Require(work == kLossless && last != 0 ? sequence == last + 1 : sequence > last, "frame ",
            sequence, " came after ", last);
    last = sequence;
    ++received;
  }
  while (!held.empty()) release(held.begin());
  const SubscriberStats stats = subscriber.stats();
  Require(stats.delivered == received && (work != kLossless || stats.dropped == 0), "after ",
          received, " frames, ", stats.delivered, " are delivered and ", stats.dropped, " dropped");
  Require(!subscriber.orphaned(), "a subscriber was orphaned");
}

}  // namespace

void PublishFrames(Shift& shift) {
  while (shift.Next()) {
    absl::StatusOr<Publisher> publisher =
        shift.client.CreateStream(SomeStream(shift.dice), {.layout = SomeLayout(shift.dice),
                                                           .depth = 2,
                                                           .loans = 1,
                                                           .slots = 10,
                                                           .allow_lossless = true,
                                                           .wait = absl::Milliseconds(50)});
    if (absl::IsAlreadyExists(publisher.status())) continue;
    shift.arena.Count(kStreamsJoined);
    PublishAWhile(shift, Must(std::move(publisher)));
  }
}

void ReceiveFrames(Shift& shift) {
  while (shift.Next()) {
    const auto [delivery, work] = kDeliveries[shift.dice.Below(kDeliveries.size())];
    const uint32_t max_held = 1 + shift.dice.Below(kMostFramesHeld);
    absl::StatusOr<Subscriber> subscriber = shift.client.Subscribe(
        SomeStream(shift.dice),
        {.delivery = delivery,
         .max_held = max_held,
         .spin = shift.dice.OneIn(4) ? absl::Microseconds(20) : absl::ZeroDuration(),
         .wait = kMoment});
    // The streams have too few slots for everybody, so that they often run with none to spare.
    if (absl::IsNotFound(subscriber.status()) || absl::IsResourceExhausted(subscriber.status())) {
      shift.Rest(10000);
    } else {
      ReceiveAWhile(shift, Must(std::move(subscriber)), max_held, work);
    }
  }
}

}  // namespace tensorbroker::chaos
