// A seat on every stream under a prefix, and one place to wait for all of them. SubscribeAll is
// built on it.

#ifndef TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_SET_H_
#define TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_SET_H_

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/src/patterns/stream_watch.h"
#include "client/src/stream/epoll.h"
#include "client/src/stream/subscriber_control.h"

namespace tensorbroker::internal {

// One event of a StreamSet: a frame, or a change in one of its streams.
struct StreamNews {
  enum class Kind { kNone, kFrame, kArrived, kDeparted, kError };

  Kind kind = Kind::kNone;
  std::optional<Frame> frame = {};
  std::string name = {};    // Of a stream that has arrived or departed.
  absl::Status error = {};  // About one stream.
};

// Thread-safe.
class StreamSet final : public StreamWatch {
 public:
  static constexpr size_t kMaxStreams = 1024;

  // The history of `options` applies to the streams that exist at first. Later ones start with
  // their whole window.
  static absl::StatusOr<std::shared_ptr<StreamSet>> Create(Session& session,
                                                           std::string_view prefix,
                                                           const SubscribeOptions& options);
  StreamSet(Hold hold, std::string_view prefix, const SubscribeOptions& options, Epoll epoll,
            UniqueFd alarm);

  // Waits, for a second at most, until the present streams' publishers have admitted their seats.
  absl::Status AwaitAdmissions();

  // Puts the next event in `news`, which must be empty, and stays so if there is none in time. The
  // streams take turns. Errors are those of Subscriber::Receive. `news` is an out-parameter because
  // moving it would slow every frame. If the caller `will_wait` next, a limit that has been told is
  // no error.
  absl::Status Next(absl::Duration timeout, StreamNews& news, bool will_wait = false);
  // Replaces `frame` with the newest of its stream, if others have come since. After an error it
  // may leave none.
  void CatchUp(std::optional<Frame>& frame);
  // Has Next give this error about one stream.
  void Report(absl::Status error);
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

  using Outlook = SubscriberDataPath::Outlook;

  struct Member {
    std::shared_ptr<SubscriberControl> control;
    uint64_t publisher = 0;  // Not 0: Next has reported its arrival, and not yet its departure.
    // While the board says this, its frames need no event before them. At first none says so.
    stream::Presence presence{UINT32_MAX};
    int spent_told = 0;  // The last Spent that led to a listing.
    bool active = false;
    uint32_t misses = 0;      // Looks in a row that found nothing.
    bool found_full = false;  // Since its last frame.

    SubscriberDataPath& data_path() const { return control->data_path(); }
    // Whether an arrival or a departure is due before its next frame.
    bool Changed(const Outlook& outlook) const;
    // 0 while it may have more to give, 1 if that needs another publisher, and 2 if it never will.
    int Spent(const Outlook& outlook) const;
    bool HasNews(const Outlook& outlook) const;
  };

  // These need the lock.
  absl::Status Poll(StreamNews& news);
  absl::Status Poll(Member& member, StreamNews& news);
  absl::Status PollActive(StreamNews& news);
  absl::Status NoteFailure(Member& member, const absl::Status& why, StreamNews& news);
  void Forget(Member& member);
  void Activate(Member& member);
  // Calls `visit` for each member whose doorbell is readable.
  void ForEachRung(absl::FunctionRef<void(Member&)> visit);
  void Arm(Member& member);
  // Makes fd() unreadable, unless there is news.
  void Settle();
  absl::Status Sleep(Lock& lock, Deadline deadline);
  // The error for a stream that can hold no more frames, if one still cannot.
  absl::Status Limit();
  // With one member, Sleep waits on that member's futex and not on the epoll. This wakes it.
  void Interrupt();

  absl::Status Listed(Session& session, const Entries& entries) override;
  // Drops the members that have departed for good, and gives the names of the rest. A stream that
  // has been created again is joined only then, so that its frames and news stay in order.
  std::set<std::string> Prune(const Entries& entries);
  absl::Status Join(Session& session, const v1::ListResponse::Entry& entry);

  const SubscribeOptions options_;
  const absl::Status timed_out_;
  const std::shared_ptr<const Epoll> epoll_;
  const UniqueFd alarm_;  // An eventfd, readable while there are errors to tell.
  std::atomic<uint32_t> version_ = 0;

  // Only Listed uses these, so they need no lock.
  bool first_listing_ = true;
  // Where each dropped stream that is still listed was left, by id.
  struct Bookmark {
    uint64_t next = 0;        // So that joining it again repeats no frame.
    uint64_t publishers = 0;  // So that one which came and went between two listings is not missed.
  };
  std::map<uint64_t, Bookmark> bookmarks_;
  std::set<uint64_t> refused_;

  mutable LightMutex mutex_;
  std::vector<std::unique_ptr<Member>> members_;
  // Those that are polled. Every member's doorbell is either armed or readable, so the epoll tells
  // when another has news, and a frame costs the same however many streams are quiet.
  std::vector<Member*> active_;
  size_t turn_ = 0;
  uint32_t polls_ = 0;
  Member* full_ = nullptr;  // The last that could hold no more frames.
  absl::Status limit_;      // Why.
  bool limit_told_ = false;
  Member* awaiting_ = nullptr;  // The last whose frame waited for the daemon.
  std::deque<absl::Status> errors_;
  SubscriberStats earlier_;  // Of the members that have been dropped.
  bool fd_in_use_ = false;
  bool detached_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_SET_H_
