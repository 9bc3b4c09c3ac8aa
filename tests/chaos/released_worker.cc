// A worker that is built with release 0.1.0's headers and library. It shares buffers with the
// others, and publishes and subscribes on the streams that such a library could have created.

#include <deque>

#include "tests/chaos/frames.h"

namespace tensorbroker::chaos {
namespace {

const Kind& SomeUnpackedKind(Dice& dice) { return kKinds[dice.Below(2)]; }

void PublishAsRelease(Shift& shift) {
  while (shift.Next()) {
    const Kind& kind = SomeUnpackedKind(shift.dice);
    StreamOptions options = {.layout = SomeLayout(shift.dice, kind),
                             .depth = kind.depth,
                             .loans = 1,
                             .allow_lossless = true,
                             .wait = absl::Milliseconds(50)};
    if (kind.slots != 0) options.slots = kind.slots;
    absl::StatusOr<Publisher> created = shift.client.CreateStream(kind.name, options);
    if (absl::IsAlreadyExists(created.status())) continue;
    Publisher publisher = Must(std::move(created));
    for (uint64_t last = 0; shift.Next() && !shift.dice.OneIn(500);) {
      last = PublishOne(shift, publisher, last, kPublishedByRelease);
      if (shift.dice.OneIn(300)) Must(publisher.SetLayout(SomeLayout(shift.dice, kind)));
      if (shift.dice.OneIn(6)) shift.Rest(3000);
    }
  }
}

void ReceiveAsRelease(Shift& shift) {
  while (shift.Next()) {
    const Kind& kind = SomeUnpackedKind(shift.dice);
    const bool lossless = shift.dice.OneIn(2);
    absl::StatusOr<Subscriber> seated = shift.client.Subscribe(
        kind.name,
        {.delivery = lossless ? Delivery::kLossless : Delivery::kQueue, .wait = kMoment});
    if (IsNoSeat(shift, seated.status(), kind)) {
      shift.Rest(10000);
      continue;
    }
    Subscriber subscriber = Must(std::move(seated));
    std::deque<Frame> held;
    for (uint64_t last = 0; shift.Next() && !shift.dice.OneIn(300);) {
      absl::StatusOr<Frame> frame = subscriber.Receive(kMoment);
      if (IsNoFrame(shift, frame.status())) continue;
      CheckFrame(held.emplace_back(Must(std::move(frame))));
      const uint64_t sequence = held.back().sequence();
      Require(lossless && last != 0 ? sequence == last + 1 : sequence > last, "frame ", sequence,
              " came after ", last);
      last = sequence;
      if (held.size() < 2) continue;
      CheckFrame(held.front());
      held.pop_front();
      shift.arena.Count(kReceivedByRelease);
    }
  }
}

}  // namespace
}  // namespace tensorbroker::chaos

int main(int /*argc*/, char** argv) {  // NOLINT(bugprone-exception-escape)
  namespace chaos = tensorbroker::chaos;
  return chaos::RunWorker(argv,
                          {chaos::HoldBuffers, chaos::PublishAsRelease, chaos::ReceiveAsRelease});
}
