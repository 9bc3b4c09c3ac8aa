// A pipeline under chaos. Each worker is one of its stages at times, and reads one at times, so
// kills fall on its middle. A forwarded frame's user data has the stamp of each of its tensors, and
// its timestamp is the first of those. Most stages add a region whose id is their pid.

#include <algorithm>
#include <csignal>
#include <deque>
#include <utility>

#include "tests/chaos/frames.h"

namespace tensorbroker::chaos {
namespace {

// Each forwards the frames of the one before it.
constexpr std::array<std::string_view, 4> kStages = {kElastic.name, "stage/1", "stage/2",
                                                     "stage/3"};
constexpr uint64_t kLargestCopied = 64 << 10;
constexpr size_t kWord = sizeof(uint64_t);

uint32_t SomeStage(Dice& dice) { return 1 + dice.Below(kStages.size() - 1); }

std::string WordOf(uint64_t stamp) { return {reinterpret_cast<const char*>(&stamp), kWord}; }

std::string StampsOf(const Frame& frame) {
  return frame.user_data().empty() ? WordOf(frame.timestamp_ns()) : std::string(frame.user_data());
}

uint64_t StampOfTensor(const Frame& frame, size_t index) {
  uint64_t stamp = 0;
  StampsOf(frame).copy(reinterpret_cast<char*>(&stamp), kWord, index * kWord);
  return stamp;
}

void CheckTensors(const Frame& frame) {
  Require(StampsOf(frame).size() == frame.size() * kWord &&
              std::cmp_equal(StampOfTensor(frame, 0), frame.timestamp_ns()),
          "forwarded frame ", frame.sequence(), " has another frame's story");
  for (size_t index = 0; index < frame.size(); ++index) {
    const Tensor tensor = Must(frame.tensor(index));
    const TensorMapping mapping = Must(tensor.Map(MapMode::kRead));
    const auto* const words = reinterpret_cast<const uint64_t*>(mapping.data());
    const uint64_t stamp = StampOfTensor(frame, index);
    const size_t first = tensor.offset() / kWord;
    size_t wrong = 0;
    for (size_t word = 0; word < mapping.size() / kWord; ++word)
      wrong += words[word] != test::StampWord(stamp, first + word);
    Require(wrong == 0, "tensor ", index, " of frame ", frame.sequence(), " of ",
            std::string(frame.stream_name()), " has ", wrong, " wrong words");
  }
}

// A subscriber that checks each frame as it comes.
class Inlet {
 public:
  // Waits for the stage's stream. It has room for `frames`, whose parts can double at each stage.
  static std::optional<Inlet> Open(Shift& shift, uint32_t stage, uint32_t frames) {
    static constexpr std::array kModes = {Delivery::kQueue, Delivery::kLatest, Delivery::kLossless};
    const SubscribeOptions options = {.delivery = kModes[shift.dice.Below(kModes.size())],
                                      .max_held = shift.dice.OneIn(2) ? 0 : frames << stage,
                                      .wait = absl::ZeroDuration()};
    for (; shift.Next(); shift.Rest(20000)) {
      absl::StatusOr<Subscriber> subscriber = shift.client.Subscribe(kStages[stage], options);
      if (!absl::IsNotFound(subscriber.status()))
        return Inlet(shift, Must(std::move(subscriber)), options);
    }
    return std::nullopt;
  }

  // An error is one that kills and stops explain.
  absl::StatusOr<Frame> Receive() {
    absl::StatusOr<Frame> frame = subscriber_.Receive(5 * kMoment);
    const bool lossless = options_.delivery == Delivery::kLossless;
    const bool whole = !shift_.arena.scores().no_store;
    // A lossless subscriber is told of each frame whose memory has gone upstream.
    if (absl::IsDataLoss(frame.status()) && (lossless || !whole)) {
      ++last_.sequence;
      return frame;
    }
    if (IsNoFrame(shift_, frame.status()) ||
        (options_.max_held == 0 && absl::IsResourceExhausted(frame.status())))
      return frame;
    CheckTensors(Must(frame));
    const FrameId id = frame->id();
    Require(id.stream != last_.stream || (lossless && whole ? id.sequence == last_.sequence + 1
                                                            : id.sequence > last_.sequence),
            "forwarded frame ", id.sequence, " came after ", last_.sequence);
    last_ = id;
    return frame;
  }

 private:
  Inlet(const Shift& shift, Subscriber subscriber, const SubscribeOptions& options)
      : shift_(shift), subscriber_(std::move(subscriber)), options_(options) {}

  const Shift& shift_;
  Subscriber subscriber_;
  SubscribeOptions options_;
  FrameId last_;
};

absl::StatusOr<uint64_t> ForwardView(Dice& dice, Publisher& publisher, const Frame& frame,
                                     ForwardOptions options) {
  const size_t index = dice.Below(frame.size());
  const Tensor tensor = Must(frame.tensor(index));
  const int64_t size = tensor.shape().front();
  const auto skipped = static_cast<int64_t>(dice.Below(size / kWord) * kWord);
  const std::string stamps = WordOf(StampOfTensor(frame, index));
  options.timestamp_ns = StampOfTensor(frame, index);
  options.user_data = stamps;
  return publisher.Forward(Must(tensor.Slice(0, skipped, size)), options);
}

absl::StatusOr<uint64_t> ForwardWithMask(Publisher& publisher, const Frame& frame,
                                         ForwardOptions options) {
  absl::StatusOr<Loan> mask = publisher.Acquire(absl::ZeroDuration());
  if (!mask.ok()) return mask.status();
  const uint64_t stamp = MonotonicNanos();
  test::Stamp(*mask, stamp);
  const std::string stamps = StampsOf(frame) + WordOf(stamp);
  options.user_data = stamps;
  options.tensors = &*mask;
  return publisher.Forward(frame, options);
}

absl::StatusOr<uint64_t> ForwardPair(Publisher& publisher, const Frame& first, const Frame& second,
                                     ForwardOptions options) {
  const std::string stamps = StampsOf(first) + StampsOf(second);
  options.user_data = stamps;
  return publisher.Forward({first, second}, options);
}

absl::StatusOr<uint64_t> ForwardSomehow(Dice& dice, Publisher& publisher, const Frame& frame,
                                        const std::optional<Frame>& earlier) {
  ForwardOptions options = {.timeout = kMoment};
  if (!dice.OneIn(4)) options.metadata.regions = {{.id = getpid()}};
  if (dice.OneIn(4)) return ForwardView(dice, publisher, frame, options);
  if (dice.OneIn(4) && !publisher.layout().tensors().empty())
    return ForwardWithMask(publisher, frame, options);
  if (dice.OneIn(4) && earlier) return ForwardPair(publisher, frame, *earlier, options);
  return publisher.Forward(frame, options);
}

void ForwardAWhile(Shift& shift, Inlet inlet, Publisher publisher) {
  for (std::optional<Frame> earlier; shift.Next() && !shift.dice.OneIn(500);) {
    absl::StatusOr<Frame> frame = inlet.Receive();
    if (!frame.ok()) {
      earlier.reset();
      continue;
    }
    const absl::Status sent = ForwardSomehow(shift.dice, publisher, *frame, earlier).status();
    if (absl::IsDeadlineExceeded(sent) || shift.Forgotten(sent)) continue;
    Must(sent);
    shift.arena.Count(kForwarded);
    earlier = *std::move(frame);
  }
}

void CheckAgain(const Shift& shift, const Frame& frame, uint32_t stage) {
  CheckTensors(frame);
  Require(frame.source() != FrameId{}, "forwarded frame ", frame.sequence(), " has no source");
  if (stage < 2 || frame.layout().buffers().front().size <= kLargestCopied) return;
  shift.arena.Count(kChained);
  if (frame.layout().tensors().front().offset != 0) shift.arena.Count(kChainedViews);
  if (frame.layout().parts().size() > 1) shift.arena.Count(kChainedParts);
  const auto was_killed = [](const RegionOfInterest& by) {
    return by.id != 0 && kill(by.id, 0) != 0;
  };
  if (std::ranges::any_of(Must(frame.metadata()).regions, was_killed)) shift.arena.Count(kOutlived);
}

void HoldAWhile(Shift& shift, Inlet inlet, uint32_t stage, size_t most_held) {
  std::deque<Frame> held;
  const auto release = [&](const auto& frame) {
    CheckAgain(shift, *frame, stage);
    held.erase(frame);
  };
  while (shift.Next() && !shift.dice.OneIn(300)) {
    // Mostly the newest goes, so the others are held long after their stages have let go.
    if (held.size() == most_held) release(shift.dice.OneIn(20) ? held.begin() : held.end() - 1);
    absl::StatusOr<Frame> frame = inlet.Receive();
    if (frame.ok()) {
      held.push_back(*std::move(frame));
    } else if (absl::IsResourceExhausted(frame.status()) && !held.empty()) {
      release(held.begin());
    }
  }
  while (!held.empty()) release(held.begin());
}

}  // namespace

void ForwardFrames(Shift& shift) {
  while (shift.Next()) {
    const uint32_t stage = SomeStage(shift.dice);
    StreamOptions options = {.allow_lossless = true, .wait = absl::Milliseconds(50)};
    if (shift.dice.OneIn(2)) {
      TensorSpec mask = test::Bytes(shift.dice.OneIn(2) ? 64 : kElastic.least_bytes);
      mask.name = absl::StrCat("mask", stage);
      options.layout = LayoutOf(mask);
    }
    absl::StatusOr<Publisher> publisher = shift.client.CreateStream(kStages[stage], options);
    if (absl::IsAlreadyExists(publisher.status())) continue;
    Must(publisher.status());
    if (std::optional<Inlet> inlet = Inlet::Open(shift, stage - 1, 2 + shift.dice.Below(3)))
      ForwardAWhile(shift, *std::move(inlet), *std::move(publisher));
  }
}

void ReceiveForwarded(Shift& shift) {
  while (shift.Next()) {
    const uint32_t stage = std::max(SomeStage(shift.dice), SomeStage(shift.dice));
    const uint32_t most_held = 1 + shift.dice.Below(3);
    if (std::optional<Inlet> inlet = Inlet::Open(shift, stage, most_held))
      HoldAWhile(shift, *std::move(inlet), stage, most_held);
  }
}

}  // namespace tensorbroker::chaos
