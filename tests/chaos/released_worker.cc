// A worker that is built with release 0.1.0's headers and library. It shares buffers with the
// others, publishes, and subscribes to every stream but the packed one.

#include <deque>

#include "tests/chaos/frames.h"

namespace tensorbroker::chaos {
namespace {

void PublishAsRelease(Shift& shift) {
  while (shift.Next()) {
    absl::StatusOr<Publisher> created =
        shift.client.CreateStream(kMixed.name, {.layout = SomeLayout(shift.dice, kMixed),
                                                .depth = kMixed.depth,
                                                .loans = 1,
                                                .allow_lossless = true,
                                                .wait = absl::Milliseconds(50)});
    if (absl::IsAlreadyExists(created.status())) continue;
    Publisher publisher = Must(std::move(created));
    for (uint64_t last = 0; shift.Next() && !shift.dice.OneIn(500);) {
      last = PublishOne(shift, publisher, last, kPublishedByRelease);
      if (shift.dice.OneIn(300)) Must(publisher.SetLayout(SomeLayout(shift.dice, kMixed)));
      if (shift.dice.OneIn(6)) shift.Rest(3000);
    }
  }
}

void ReceiveAsRelease(Shift& shift) {
  while (shift.Next()) {
    const Kind& kind = *std::array{&kFixed, &kElastic, &kMixed}[shift.dice.Below(3)];
    const bool lossless = shift.dice.OneIn(2);
    absl::StatusOr<Subscriber> seated = shift.client.Subscribe(
        kind.name,
        {.delivery = lossless ? Delivery::kLossless : Delivery::kQueue, .wait = kMoment});
    if (IsNoSeat(seated.status(), kind)) {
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
