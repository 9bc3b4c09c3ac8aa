// Frames of several streams that were taken at the same time.

#ifndef TENSORBROKER_TIME_JOIN_H_
#define TENSORBROKER_TIME_JOIN_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensorbroker/export.h"
#include "tensorbroker/frame.h"
#include "tensorbroker/subscriber.h"

namespace tensorbroker {

namespace internal {
class JoinCore;
}  // namespace internal

// Matches the frames of several subscribers by timestamp. It keeps the subscribers alive, and holds
// at most one frame of each. Later frames wait in their streams' windows, so a stream's depth must
// cover the time by which it runs ahead of the rest. Time may jump back, as a replay's does, if it
// does so on every stream. One thread at a time may call Receive.
class TENSORBROKER_EXPORT TimeJoin {
 public:
  // Joins 2 to 64 subscribers. With no tolerance, timestamps must be equal to match.
  static absl::StatusOr<TimeJoin> Create(absl::Span<Subscriber* const> subscribers,
                                         absl::Duration tolerance = absl::ZeroDuration());

  TimeJoin(TimeJoin&&) = default;
  TimeJoin& operator=(TimeJoin&&) = default;

  // One frame of each subscriber, in their order, with timestamps at most `tolerance` apart. No
  // frame is used twice. It takes the nearest of the frames published so far, and does not wait for
  // a better match. If a subscriber's Receive fails, this gives that error and loses no frame.
  // DEADLINE_EXCEEDED says why nothing has matched: which stream is quiet, or how far apart they
  // are.
  absl::StatusOr<std::vector<Frame>> Receive(absl::Duration timeout);

  // For an event loop: Subscriber::fd of the one that Receive needs a frame from next. Ask again
  // after each Receive.
  int fd();

  // How many frames it has received and dropped without a match.
  uint64_t unmatched() const;

 private:
  explicit TimeJoin(std::shared_ptr<internal::JoinCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::JoinCore> core_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_TIME_JOIN_H_
