// Streams under chaos. Publishers and subscribers come and go by themselves too, so streams are
// created, taken over with the same options or others, grown, ended and freed.

#include <deque>
#include <map>
#include <utility>

#include "tests/chaos/frames.h"

namespace tensorbroker::chaos {
namespace {

constexpr uint32_t kMostFramesHeld = 5;
constexpr uint32_t kMostHoarded = 20;  // By a subscriber whose room follows use.
constexpr std::array<std::pair<Delivery, Work>, 3> kDeliveries = {
    {{Delivery::kQueue, kQueued}, {Delivery::kLatest, kLatest}, {Delivery::kLossless, kLossless}}};

const Kind& SomeKind(Shift& shift) {
  static constexpr std::array kKinds = {&kFixed, &kElastic, &kPacked};
  return *kKinds[shift.dice.Below(kKinds.size())];
}

void SetLayout(const Shift& shift, Publisher& publisher, const LayoutSpec& layout) {
  const absl::Status changed = publisher.SetLayout(layout);
  if (!shift.Forgotten(changed)) Must(changed);
}

void PublishAWhile(Shift& shift, Publisher publisher, const Kind& kind) {
  bool orphaned = false;
  for (uint64_t last = 0; shift.Next() && !shift.dice.OneIn(1000);) {
    last = PublishOne(shift, publisher, last);
    if (shift.dice.OneIn(300)) {
      // Slots that have grown large enough for huge pages stay so for the small frames after.
      if (&kind == &kFixed && shift.dice.OneIn(8))
        SetLayout(shift, publisher, LayoutOf(test::Bytes(2 << 20)));
      SetLayout(shift, publisher, SomeLayout(shift.dice, kind));
    }
    if (std::exchange(orphaned, publisher.orphaned()) && !orphaned) shift.arena.Count(kHealed);
    if (shift.dice.OneIn(6)) shift.Rest(3000);
  }
  Require(!orphaned || shift.arena.scores().no_store, "a publisher was orphaned");
  if (shift.dice.OneIn(4)) Must(publisher.End());
}

// Frames that have left their pool, and their stamps.
class SharedFrames {
 public:
  void Add(Shift& shift, const Frame& frame) {
    const absl::StatusOr<std::string> ticket = frame.Share(Access::kRead, absl::Milliseconds(500));
    const absl::StatusOr<TensorSet> set =
        ticket.ok() ? shift.client.RedeemSet(*ticket) : ticket.status();
    const bool unshareable =
        absl::IsFailedPrecondition(set.status()) && shift.arena.scores().no_store;
    // A ticket runs out while this process is stopped.
    if (unshareable || (ticket.ok() && absl::IsNotFound(set.status())) ||
        shift.Forgotten(set.status()))
      return;
    sets_.emplace_back(Must(set), frame.timestamp_ns());
    if (sets_.size() < 2) return;
    Require(test::StampOf(sets_.front().first) == sets_.front().second,
            "a shared frame has changed");
    sets_.pop_front();
    shift.arena.Count(kShared);
  }

 private:
  std::deque<std::pair<TensorSet, uint64_t>> sets_;
};

void TakeOutOfTurn(Shift& shift, Subscriber& subscriber, FrameId id, bool follows_use) {
  const absl::StatusOr<Frame> frame =
      shift.dice.OneIn(2) ? subscriber.Take(id)
                          : subscriber.TakeNearest(MonotonicNanos() - shift.dice.Below(5'000'000));
  if (absl::IsNotFound(frame.status()) || absl::IsDeadlineExceeded(frame.status()) ||
      (follows_use && absl::IsResourceExhausted(frame.status())) ||
      (!frame.ok() && shift.arena.scores().no_store))
    return;
  CheckFrame(Must(frame));
  shift.arena.Count(kOutOfTurn);
}

void ReceiveAWhile(Shift& shift, Subscriber subscriber, const SubscribeOptions& options, Work work,
                   SharedFrames& shared) {
  std::deque<Frame> held;
  const auto release = [&](const auto& frame) {
    CheckFrame(*frame);
    held.erase(frame);
    shift.arena.Count(work);
  };
  const bool out_of_turn = shift.dice.OneIn(3);
  const bool whole = !shift.arena.scores().no_store;
  FrameId last;
  uint64_t received = 0;
  size_t most_held = options.max_held != 0 ? options.max_held : kMostHoarded;
  while (shift.Next() && !shift.dice.OneIn(300)) {
    // Mostly the newest goes, so the others are held long after they have left the window.
    if (options.max_held == 0 && shift.dice.OneIn(100))
      most_held = 1 + shift.dice.Below(kMostHoarded);
    while (held.size() >= most_held) release(shift.dice.OneIn(20) ? held.begin() : held.end() - 1);
    if (out_of_turn && last.sequence != 0)
      TakeOutOfTurn(shift, subscriber, last, options.max_held == 0);
    absl::StatusOr<Frame> frame = subscriber.Receive(kMoment);
    if (IsNoFrame(shift, frame.status())) continue;
    if (options.max_held == 0 && absl::IsResourceExhausted(frame.status())) {
      most_held = held.size();  // The daemon or the publisher is stopped, or the pool is fixed.
      continue;
    }
    CheckFrame(held.emplace_back(Must(std::move(frame))));
    if (held.size() == kMostHoarded) shift.arena.Count(kGrown);
    const FrameId id = held.back().id();
    Require(id.stream == last.stream || last.stream == 0 || !whole, "the stream's id has changed");
    // The history is not kept for a lossless subscriber, so it can have gaps.
    const bool gapless = work == kLossless && whole && received > options.history;
    Require(id.stream != last.stream ||
                (gapless ? id.sequence == last.sequence + 1 : id.sequence > last.sequence),
            "frame ", id.sequence, " came after ", last.sequence);
    last = id;
    ++received;
    if (shift.dice.OneIn(20)) shared.Add(shift, held.back());
  }
  while (!held.empty()) release(held.begin());
  const SubscriberStats stats = subscriber.stats();
  Require((out_of_turn ? stats.delivered >= received : stats.delivered == received) &&
              (work != kLossless || !whole || stats.dropped <= options.history),
          "after ", received, " frames, ", stats.delivered, " are delivered and ", stats.dropped,
          " dropped; the last was ", last.sequence, ", and the history ", options.history);
  Require(!subscriber.orphaned() || !whole, "a subscriber was orphaned");
}

// Two seats on one stream, so each match is one frame twice.
void JoinAWhile(Shift& shift, Subscriber first, const Kind& kind) {
  absl::StatusOr<Subscriber> second = shift.client.Subscribe(kind.name, {.wait = kMoment});
  if (IsNoSeat(second.status(), kind)) return;
  Must(second.status());
  TimeJoin join = Must(TimeJoin::Create({&first, &*second}));
  while (shift.Next() && !shift.dice.OneIn(300)) {
    absl::StatusOr<std::vector<Frame>> match = join.Receive(kMoment);
    if (IsNoFrame(shift, match.status())) continue;
    const std::vector<Frame> frames = Must(std::move(match));
    std::ranges::for_each(frames, CheckFrame);
    Require(frames[0].id() == frames[1].id(), "frames ", frames[0].sequence(), " and ",
            frames[1].sequence(), " were joined");
    shift.arena.Count(kJoined);
  }
}

}  // namespace

void PublishFrames(Shift& shift) {
  while (shift.Next()) {
    const Kind& kind = SomeKind(shift);
    absl::StatusOr<Publisher> publisher = shift.client.CreateStream(
        kind.name, {.layout = SomeLayout(shift.dice, kind),
                    .depth = kind.depth,
                    .loans = &kind != &kFixed && shift.dice.OneIn(4) ? 2U : 1U,
                    .slots = kind.slots,
                    .allow_lossless = true,
                    .wait = absl::Milliseconds(50)});
    if (absl::IsAlreadyExists(publisher.status())) continue;
    shift.arena.Count(kStreamsJoined);
    PublishAWhile(shift, Must(std::move(publisher)), kind);
  }
}

void ReceiveFrames(Shift& shift) {
  for (SharedFrames shared; shift.Next();) {
    const auto [delivery, work] = kDeliveries[shift.dice.Below(kDeliveries.size())];
    const Kind& kind = SomeKind(shift);
    const bool follows_use = shift.dice.OneIn(2);
    const SubscribeOptions options = {
        .delivery = delivery,
        .max_held = follows_use ? 0 : 1 + shift.dice.Below(kMostFramesHeld),
        .spin = shift.dice.OneIn(4) ? absl::Microseconds(20) : absl::ZeroDuration(),
        // One that waited for the stream is also owed the frames from before its admission.
        .wait = delivery == Delivery::kLossless ? absl::ZeroDuration() : kMoment,
        .history = shift.dice.Below(3),
        .backlog = &kind == &kElastic && shift.dice.OneIn(4) ? 1 + shift.dice.Below(12) : 0};
    absl::StatusOr<Subscriber> subscriber = shift.client.Subscribe(kind.name, options);
    if (IsNoSeat(subscriber.status(), kind)) {
      shift.Rest(10000);
    } else if (shift.dice.OneIn(6)) {
      JoinAWhile(shift, Must(std::move(subscriber)), kind);
    } else {
      ReceiveAWhile(shift, Must(std::move(subscriber)), options, work, shared);
    }
  }
}

void ReceiveByPrefix(Shift& shift) {
  while (shift.Next()) {
    if (shift.SitOut()) continue;
    PrefixSubscriber all = Must(shift.client.SubscribeAll("stream/", {.max_held = 1}));
    std::map<uint64_t, uint64_t> last;  // By stream.
    std::map<std::string, int> present;
    while (shift.Next() && !shift.dice.OneIn(500)) {
      const absl::StatusOr<StreamEvent> next = all.ReceiveEvent(kMoment);
      // A frame's block is lost if the daemon and then the publisher die before it is mapped.
      if (IsNoFrame(shift, next.status()) ||
          (absl::IsDataLoss(next.status()) && shift.arena.scores().no_store))
        continue;
      const StreamEvent event = Must(next);
      if (event.kind == StreamEvent::Kind::kArrived) ++present[event.stream];
      Require(present[event.stream] > 0, event.stream, " has not arrived");
      if (event.kind == StreamEvent::Kind::kDeparted) --present[event.stream];
      if (!event.frame) continue;
      CheckFrame(*event.frame);
      const FrameId id = event.frame->id();
      Require(id.sequence > std::exchange(last[id.stream], id.sequence), "frame ", id.sequence,
              " of ", event.stream, " came again");
      shift.arena.Count(kByPrefix);
    }
  }
}

}  // namespace tensorbroker::chaos
