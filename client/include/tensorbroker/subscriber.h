// The reading end of a stream.

#ifndef TENSORBROKER_SUBSCRIBER_H_
#define TENSORBROKER_SUBSCRIBER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensorbroker/export.h"
#include "tensorbroker/frame.h"
#include "tensorbroker/layout.h"

namespace tensorbroker {
namespace internal {
class SubscriberControl;
}  // namespace internal

enum class Delivery {
  // In order. A subscriber that falls behind drops the frames that are past its backlog. If the
  // publisher keeps overtaking it at the window's edge, it skips further ahead.
  kQueue,
  kLatest,    // The newest frame.
  kLossless,  // Every frame: Publish waits. The publisher must allow it.
};

struct SubscribeOptions {
  Delivery delivery = Delivery::kQueue;
  // How many frames this subscriber can hold at once; at most 256. With 0, it gets room as it needs
  // it, at its own user's cost, up to 256 frames and a quarter of the budget. It then holds any
  // number of small frames, since those after the third are copied. A pool that is fixed or
  // imported gives it 2.
  uint32_t max_held = 0;

  // How long Receive polls, keeping a core busy, before it sleeps. Its timeout bounds this too.
  absl::Duration spin = absl::ZeroDuration();
  // How long to wait for the stream to exist, before NOT_FOUND.
  absl::Duration wait = absl::Seconds(10);
  // Start with up to this many frames that were published before, as far as the window has them.
  uint32_t history = 0;
  // Keeps a descriptor for each memfd of the pool, so that SharedBuffer::fd never calls the daemon.
  // The library keeps at most a quarter of RLIMIT_NOFILE in all, and for a buffer whose descriptor
  // did not fit, SharedBuffer::fd gives RESOURCE_EXHAUSTED.
  bool keep_descriptors = false;

  // How many frames can wait for this subscriber, or be taken again; at most 1,000. Its own user
  // pays for what exceeds the stream's depth. 0 means that depth.
  uint32_t backlog = 0;
};

// The frames that can be taken now. Every field is 0 if there are none.
struct Window {
  uint64_t oldest = 0;  // Sequence numbers; each one between them is there too.
  uint64_t newest = 0;
  int64_t oldest_timestamp_ns = 0;
  int64_t newest_timestamp_ns = 0;
};

// Counts of frames. They add up to the frames of the subscriber's history plus those published
// since it was admitted. A frame from Take or TakeNearest counts as delivered once it is no longer
// pending.
struct SubscriberStats {
  uint64_t delivered = 0;
  uint64_t dropped = 0;
  uint64_t pending = 0;
};

// Threads may share a Subscriber; each frame goes to one of them. It stays attached until it and
// its last frame, view and mapping have gone. Taking a frame makes no RPC or system call and
// allocates nothing, unless the layout, the pool or the room has changed, or a small frame is
// copied. One that was moved from may only be assigned to.
class TENSORBROKER_EXPORT Subscriber {
 public:
  Subscriber(Subscriber&&) = default;
  Subscriber& operator=(Subscriber&&) = default;

  // The next frame. A zero timeout polls once. Pending frames come first; with none, the error is
  //   DEADLINE_EXCEEDED   the publisher is there, and published nothing in time;
  //   UNAVAILABLE         the publisher has gone; another may take over;
  //   OUT_OF_RANGE        the publisher ended the stream;
  //   ABORTED             the stream is orphaned (see below), and has been quiet for a second.
  // The last three come at once the first time. Later calls wait for a frame until their timeout.
  // RESOURCE_EXHAUSTED means that a frame is due and no more can be held, and says why. DATA_LOSS
  // means that the publisher wrote a malformed frame, or that a frame's memory was lost with a
  // daemon. If a new publisher's options shut this subscriber out, it gives the error that
  // Subscribe would, such as PERMISSION_DENIED. So does a forwarded frame, which is then dropped,
  // if this subscriber could not subscribe to the stream that has its memory.
  //
  // If a frame that is due needs more room, or memory that is not mapped yet, the call waits for
  // the daemon up to 2 s past its timeout.
  absl::StatusOr<Frame> Receive(absl::Duration timeout);
  // From 1 to `most` frames. It waits up to `timeout` for the first, with the errors of Receive,
  // and `wait` more for the rest. It ends early if no more can be held, or at an error, which the
  // next call then gives.
  absl::StatusOr<std::vector<Frame>> ReceiveBatch(
      size_t most, absl::Duration wait, absl::Duration timeout = absl::InfiniteDuration());

  // The frame with this sequence number, if it is still in the window, else NOT_FOUND. It never
  // waits for a frame, and does not change what Receive gives next. From the first call of this, of
  // TakeNearest or of window, the window keeps the last `backlog` frames for this subscriber.
  absl::StatusOr<Frame> Take(uint64_t sequence);
  // The same, and INVALID_ARGUMENT for a frame of another stream.
  absl::StatusOr<Frame> Take(FrameId id);
  // The same for the frame whose timestamp is nearest, if it is within `tolerance`.
  absl::StatusOr<Frame> TakeNearest(int64_t timestamp_ns,
                                    absl::Duration tolerance = absl::InfiniteDuration());
  Window window() const;

  // A descriptor for epoll and the like. The subscriber owns it, so neither read nor close it. It
  // is readable when Receive has a frame or a new error to give, and stays so until a Receive finds
  // neither. While no more frames can be held, it is quiet until one is dropped. As with a socket,
  // it is at times readable with nothing to give, so receive with a zero timeout. It is -1 if the
  // process is out of descriptors.
  int fd();

  // The layout of the last frame taken, or of the stream before the first.
  Layout layout() const;

  SubscriberStats stats() const;

  // Whether the daemon has gone and lost its state, and no new daemon has this subscription yet.
  // The present publisher's frames still arrive. If another publisher creates the stream again, the
  // subscriber moves to the new stream, and stream_id() changes.
  bool orphaned() const;

  uint64_t stream_id() const;

 private:
  friend class Client;
  friend class TimeJoin;
  friend TENSORBROKER_EXPORT absl::StatusOr<size_t> WaitAny(absl::Span<Subscriber* const>,
                                                            absl::Duration);
  explicit Subscriber(std::shared_ptr<internal::SubscriberControl> control)
      : control_(std::move(control)) {}

  std::shared_ptr<internal::SubscriberControl> control_;
};

// Sleeps until one of up to 1,024 subscribers has a frame or a new error for Receive, and gives its
// index. Busy ones take turns. DEADLINE_EXCEEDED if none has in time.
TENSORBROKER_EXPORT absl::StatusOr<size_t> WaitAny(absl::Span<Subscriber* const> subscribers,
                                                   absl::Duration timeout);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SUBSCRIBER_H_
