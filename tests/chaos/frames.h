// The streams of the chaos program and their frames. A
// frame's stamp is also its timestamp, and its source is the id that its publisher expects it to
// get.

#ifndef TENSORBROKER_TESTS_CHAOS_FRAMES_H_
#define TENSORBROKER_TESTS_CHAOS_FRAMES_H_

#include <utility>

#include "tests/chaos/worker.h"
#include "tests/support/stamp.h"

namespace tensorbroker::chaos {

inline constexpr absl::Duration kMoment = absl::Milliseconds(2);

struct Kind {
  std::string_view name;
  uint32_t depth;
  uint32_t slots;
  int64_t least_bytes;
};
// It has too few slots for everybody, so it often runs with none to spare.
inline constexpr Kind kFixed = {"stream/fixed", 2, 10, 2048};
inline constexpr Kind kElastic = {"stream/elastic", 0, 0, 68 << 10};  // Its frames are large.
inline constexpr Kind kPacked = {"stream/packed", 900, 0, 16};

inline LayoutSpec SomeLayout(Dice& dice, const Kind& kind) {
  return LayoutOf(test::Bytes(kind.least_bytes << dice.Below(4)));
}

// Gives the sequence number of the last frame, which is `last` if a lossless subscriber is behind.
inline uint64_t PublishOne(Shift& shift, Publisher& publisher, uint64_t last) {
  // There is always room, but a frame of its own size or with long metadata may need the daemon.
  absl::StatusOr<Loan> lent =
      shift.dice.OneIn(200)
          ? publisher.Acquire(
                Must(Layout::Create(LayoutOf(test::Bytes(8 << shift.dice.Below(18))))),
                absl::ZeroDuration())
          : publisher.Acquire(absl::ZeroDuration());
  if (shift.Forgotten(lent.status())) return last;
  Loan loan = Must(std::move(lent));
  const uint64_t stamp = MonotonicNanos();
  test::Stamp(loan, stamp);
  if (shift.dice.OneIn(100)) {
    const absl::Status noted = loan.SetMetadata(
        {.regions = std::vector(1 + shift.dice.Below(20),
                                RegionOfInterest{.label = std::to_string(stamp)})});
    if (!shift.Forgotten(noted)) Must(noted);
  }
  const FrameId expected = last == 0 ? FrameId{} : FrameId{publisher.stream_id(), last + 1};
  const absl::StatusOr<uint64_t> sequence = publisher.Publish(
      std::move(loan),
      {.timestamp_ns = static_cast<int64_t>(stamp), .source = expected, .timeout = kMoment});
  if (absl::IsDeadlineExceeded(sequence.status())) return last;
  Require(Must(sequence) == last + 1 || last == 0, "frame ", *sequence, " followed ", last);
  shift.arena.Count(kPublished);
  return *sequence;
}

inline void CheckFrame(const Frame& frame) {
  Require(test::StampOf(frame) == static_cast<uint64_t>(frame.timestamp_ns()), "frame ",
          frame.sequence(), " has another frame's bytes");
  Require(frame.source() == FrameId{} || frame.source() == frame.id(), "frame ", frame.sequence(),
          " has the header of frame ", frame.source().sequence);
  const FrameMetadata metadata = Must(frame.metadata());
  for (const RegionOfInterest& region : metadata.regions) {
    Require(region.label == std::to_string(frame.timestamp_ns()), "frame ", frame.sequence(),
            " has another frame's metadata");
  }
}

// Whether a Receive has only found no frame.
inline bool IsNoFrame(const Shift& shift, const absl::Status& why) {
  return absl::IsDeadlineExceeded(why) || absl::IsUnavailable(why) || absl::IsOutOfRange(why) ||
         (shift.arena.scores().no_store && (absl::IsAborted(why)));
}

// Whether a Subscribe has only found no stream, or a fixed pool that is full.
inline bool IsNoSeat(const absl::Status& why, const Kind& kind) {
  return absl::IsNotFound(why) || (absl::IsResourceExhausted(why) && &kind == &kFixed);
}

}  // namespace tensorbroker::chaos

#endif  // TENSORBROKER_TESTS_CHAOS_FRAMES_H_
