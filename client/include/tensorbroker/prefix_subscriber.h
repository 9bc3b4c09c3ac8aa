// One subscriber to many streams.

#ifndef TENSORBROKER_PREFIX_SUBSCRIBER_H_
#define TENSORBROKER_PREFIX_SUBSCRIBER_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/export.h"
#include "tensorbroker/frame.h"
#include "tensorbroker/subscriber.h"

namespace tensorbroker {

namespace internal {
class StreamSet;
}  // namespace internal

struct StreamEvent {
  enum class Kind {
    kFrame,
    kArrived,  // The stream has a publisher. This comes before its frames.
    // That publisher has ended or gone. This comes after its frames, unless another publisher has
    // taken over already.
    kDeparted,
  };

  Kind kind = Kind::kFrame;
  std::string stream = {};
  std::optional<Frame> frame = {};  // For kFrame.
};

// Which frames a batch has.
enum class Batch {
  kInOrder,       // Those that Receive would give.
  kNewestOfEach,  // One of each stream at most. It skips earlier ones, and is full when it has all.
};

// Subscribes to each stream under a prefix, present and future, up to 1,024 of them. Threads may
// share it; each frame and event goes to one of them. After a move it may only be assigned to.
class TENSORBROKER_EXPORT PrefixSubscriber {
 public:
  PrefixSubscriber(PrefixSubscriber&&) = default;
  PrefixSubscriber& operator=(PrefixSubscriber&&) = default;

  // The next frame of any stream; Frame::stream_name says which. Busy streams take turns.
  // DEADLINE_EXCEEDED if there is none in time. Any other error is about one stream, which it
  // names, and the other streams carry on. RESOURCE_EXHAUSTED means that no more of that
  // stream's frames can be held; it comes at once the first time, and later in place of a timeout.
  // UNAVAILABLE means that it refused the subscription; this is reported once, and
  // the stream is joined later if room appears.
  absl::StatusOr<Frame> Receive(absl::Duration timeout);
  // As Subscriber::ReceiveBatch.
  absl::StatusOr<std::vector<Frame>> ReceiveBatch(size_t most, absl::Duration wait,
                                                  absl::Duration timeout = absl::InfiniteDuration(),
                                                  Batch which = Batch::kInOrder);
  // Like Receive, but it also gives the arrivals and departures that Receive skips.
  absl::StatusOr<StreamEvent> ReceiveEvent(absl::Duration timeout);

  // The streams that have a publisher now, in byte order.
  std::vector<std::string> streams() const;
  // See Subscriber::fd and Subscriber::stats. The counts are sums over every stream so far.
  int fd();
  SubscriberStats stats() const;

 private:
  friend class Client;
  explicit PrefixSubscriber(std::shared_ptr<internal::StreamSet> set) : set_(std::move(set)) {}

  std::shared_ptr<internal::StreamSet> set_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_PREFIX_SUBSCRIBER_H_
