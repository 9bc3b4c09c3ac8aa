// A seat on every stream under a prefix, and one place to wait for all of them. SubscribeAll and
// both ends of a service are built on it.

#ifndef TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_SET_H_
#define TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_SET_H_

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/src/patterns/stream_watch.h"
#include "client/src/stream/epoll.h"
#include "client/src/stream/subscriber_core.h"

namespace tensorbroker::internal {

// One event of a StreamSet: a frame, or a change in one of its streams.
struct StreamNews {
  enum class Kind { kNone, kFrame, kArrived, kDeparted, kRefused, kLostFrame };

  Kind kind = Kind::kNone;
  std::optional<Frame> frame = {};
  uint64_t peer = 0;
  std::shared_ptr<void> context = {};  // What `prepare` gave for the stream.
  std::string name;                    // Empty for a frame.
  absl::Status error;                  // For kRefused and kLostFrame.
  uint64_t lost = 0;                   // For kLostFrame, the frame's sequence number.
};

// Thread-safe.
class StreamSet final : public StreamWatch {
 public:
  static constexpr size_t kMaxStreams = 1024;

  struct Options {
    std::string prefix;
    std::string service = {};
    // `history` applies to the streams that exist at first. Later ones start with their whole
    // window.
    SubscribeOptions seat;
    // Both are optional, and run during a listing. `max_held` runs before a seat is taken: it
    // overrides seat.max_held, or gives 0 to skip the stream. `prepare` runs afterwards, and its
    // result comes back as StreamNews::context.
    std::function<uint32_t(const v1::ListResponse::Entry&)> max_held = {};
    std::function<absl::StatusOr<std::shared_ptr<void>>(Session&, const v1::ListResponse::Entry&)>
        prepare = {};
  };

  static absl::StatusOr<std::shared_ptr<StreamSet>> Create(Session& session, Options options);
  StreamSet(Hold hold, Options options, Epoll epoll, UniqueFd alarm);

  // Waits, for a second at most, until the present streams' publishers have admitted their seats.
  void AwaitAdmissions();

  // Puts the next event in `news`, which must be empty, and stays so if there is none in time. The
  // streams take turns. Errors are those of Subscriber::Receive. `news` is an out-parameter because
  // moving it would slow every frame.
  absl::Status Next(absl::Duration timeout, StreamNews& news);
  // Readable when Next has news, and until it finds none.
  int fd();
  // Made once, so that a poll that finds nothing allocates nothing.
  const absl::Status& timed_out() const { return timed_out_; }
  // The names of the streams that have a publisher, in byte order.
  std::vector<std::string> names() const;
  SubscriberStats stats() const;

  void Detach() override;

 private:
  using Lock = std::unique_lock<LightMutex>;

  struct Member {
    std::shared_ptr<SubscriberCore> core;
    uint64_t peer;
    std::shared_ptr<void> context;
    bool present = false;  // Next has reported its arrival, and not yet its departure.
    bool departed = false;
    stream::Presence arrival;  // The publisher's presence when either was last reported.

    // Whether an arrival or a departure is due before its next frame.
    bool Changed() const;
    bool HasNews() const;
  };

  // These need the lock.
  absl::Status Poll(StreamNews& news);
  absl::Status Poll(Member& member, StreamNews& news);
  // Makes fd() unreadable, unless there is news.
  void Settle();
  void Sleep(Lock& lock, Deadline deadline);
  // With one member, Sleep waits on that member's futex and not on the epoll. This wakes it.
  void Interrupt();

  absl::Status Listed(Session& session, const Entries& entries) override;
  // Drops the members that have departed for good, and gives the names of the rest. A stream that
  // has been created again is joined only then, so that its frames and news stay in order.
  std::set<std::string> Prune(const Entries& entries, bool& orphans);
  absl::Status Join(Session& session, const v1::ListResponse::Entry& entry);
  void Refuse(const v1::ListResponse::Entry& entry, const absl::Status& cause);

  const Options options_;
  const absl::Status timed_out_;
  const Epoll epoll_;
  const UniqueFd alarm_;  // An eventfd, readable while there are refusals to tell.
  std::atomic<uint32_t> version_ = 0;

  // Only Listed uses these, so they need no lock.
  bool first_listing_ = true;
  // The cursor of each dropped stream, by id, so that joining it again repeats no frame.
  std::map<uint64_t, uint64_t> cursors_;
  std::set<uint64_t> refused_;

  mutable LightMutex mutex_;
  std::vector<std::unique_ptr<Member>> members_;
  size_t turn_ = 0;
  std::deque<StreamNews> refusals_;
  SubscriberStats earlier_;  // Of the members that have been dropped.
  bool fd_in_use_ = false;
  bool detached_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_SET_H_
