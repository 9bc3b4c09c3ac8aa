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
inline constexpr Kind kElastic = {"stream/elastic", 2, 0, 2048};
inline constexpr Kind kPacked = {"stream/packed", 900, 0, 16};

inline LayoutSpec SomeLayout(Dice& dice, const Kind& kind) {
  return LayoutOf(test::Bytes(kind.least_bytes << dice.Below(4)));
}

// Gives the sequence number of the last frame, which is `last` if a lossless subscriber is behind.
inline uint64_t PublishOne(Shift& shift, Publisher& publisher, uint64_t last) {
  Loan loan = Must(publisher.Acquire(absl::ZeroDuration()));  // There is always room.
  const uint64_t stamp = MonotonicNanos();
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

inline void CheckFrame(const Frame& frame) {
  Require(test::StampOf(frame) == static_cast<uint64_t>(frame.timestamp_ns()), "frame ",
          frame.sequence(), " has another frame's bytes");
  Require(frame.source() == FrameId{} || frame.source() == frame.id(), "frame ", frame.sequence(),
          " has the header of frame ", frame.source().sequence);
}

// Whether a Receive has only found no frame. A daemon with no store loses the pools of old frames.
inline bool IsNoFrame(const Shift& shift, const absl::Status& why) {
  return absl::IsDeadlineExceeded(why) || absl::IsUnavailable(why) || absl::IsOutOfRange(why) ||
         (shift.arena.scores().no_store && (absl::IsAborted(why) || absl::IsDataLoss(why)));
}

// Whether a Subscribe has only found no stream, or a fixed pool that is full.
inline bool IsNoSeat(const absl::Status& why, const Kind& kind) {
  return absl::IsNotFound(why) || (absl::IsResourceExhausted(why) && &kind == &kFixed);
}

}  // namespace tensorbroker::chaos

#endif  // TENSORBROKER_TESTS_CHAOS_FRAMES_H_
