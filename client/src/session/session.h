// One client, as the daemon counts them: a link, a gRPC channel and the holds taken through them.
// It lasts until its last hold has gone. If the daemon forgets it, it is lost for good. A forked
// child can neither use nor end it.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_SESSION_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_SESSION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/src/fork.h"
#include "client/src/session/link.h"
#include "client/src/session/rpc.h"
#include "client/src/session/spares.h"
#include "client/src/session/watcher.h"
#include "shm/os/event_count.h"
#include "shm/os/interruptible_mutex.h"
#include "shm/os/light_mutex.h"
#include "shm/os/thread.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

class Connector;
class Session;

// Where and how to connect.
struct Endpoint {
  std::string runtime_dir;
  absl::Duration timeout;
  std::string name;
};

// Names a hold, and does not keep it.
struct HoldRef {
  std::shared_ptr<Session> session;
  uint64_t id;
};

// One hold. Dropping it never waits for the daemon.
class Hold {
 public:
  explicit Hold(HoldRef ref) : ref_(std::move(ref)) {}
  Hold(Hold&&) = default;
  Hold& operator=(Hold&& other) noexcept {
    std::swap(ref_, other.ref_);
    return *this;
  }
  ~Hold();

  const HoldRef& ref() const { return ref_; }
  Session& session() const { return *ref_.session; }
  uint64_t id() const { return ref_.id; }

 private:
  HoldRef ref_;
};

template <typename Request>
concept CanDeliver = requires(Request request) { request.deliver(); };

template <typename Response>
struct Held {
  Hold hold;
  Response response;
};

// Whether the daemon may have done what a call asked, though the call ended with `status`.
bool IsUnanswered(const absl::Status& status);

// Thread-safe. One of its threads reads the link; the other does what no caller should wait for.
class Session : public Uninheritable, public std::enable_shared_from_this<Session> {
 public:
  template <typename Request>
  using ResponseTo = typename decltype(std::declval<Rpc&>().Call(
      std::declval<Request&>(), std::declval<CallTimes>()))::value_type;

  static absl::StatusOr<std::shared_ptr<Session>> Open(const Endpoint& endpoint,
                                                       std::weak_ptr<Connector> owner,
                                                       CallTimes times);

  bool lost() const { return link_.lost(); }
  // The way to a new session, for a handle that outlives this one or was inherited through a fork.
  // It is the Client's connector for as long as that exists.
  std::shared_ptr<Connector> connector() const;
  CallTimes UsualTimes() const { return {Deadline::At(0), Deadline::After(endpoint_.timeout)}; }

  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> Call(Request& request, CallTimes times) {
    // Releases are sent in the background, so a call can be refused for holds that the program has
    // dropped already. It is then sent once more, after those releases.
    const uint64_t unsent = UnsentReleases();
    absl::StatusOr<ResponseTo<Request>> response = rpc_.Call(request, times);
    if (!absl::IsResourceExhausted(response.status()) || OnWorker()) return response;
    const bool had_spares = spares_->Clear();
    if (unsent == 0 && !had_spares) return response;
    TB_RETURN_IF_ERROR(AwaitReleases(had_spares ? UnsentReleases() : unsent, times.answer));
    return rpc_.Call(request, times);
  }

  // Makes a call that takes a hold. If it fails, the hold is released, which also cancels it.
  template <typename Request>
  absl::StatusOr<Held<ResponseTo<Request>>> Acquire(Request& request, CallTimes times) {
    std::optional<Hold> hold;
    TB_ASSIGN_OR_RETURN(ResponseTo<Request> response, AcquireInto(hold, request, times));
    return Held<ResponseTo<Request>>{*std::move(hold), std::move(response)};
  }

  // The same, for a call that hands its hold something in use, which a release would destroy. If it
  // fails but may have taken effect, `hold` is kept, and the next try sends the same id.
  template <typename Request>
  absl::StatusOr<ResponseTo<Request>> AcquireInto(std::optional<Hold>& hold, Request& request,
                                                  CallTimes times) {
    const bool again = hold && &hold->session() == this;
    if (!again) {
      TB_ASSIGN_OR_RETURN(hold, BeginHold());
    }
    const uint64_t id = hold->id();
    request.set_hold(id);
    if constexpr (std::is_same_v<Request, v1::AdoptStreamRequest>)
      request.mutable_stream()->set_hold(id);
    if constexpr (CanDeliver<Request>) {
      request.set_deliver(true);
      link_.Expect(id);
    }
    absl::StatusOr<ResponseTo<Request>> response = Call(request, times);
    // A limit can refuse a second try for the room that the first one took.
    const bool in_doubt =
        IsUnanswered(response.status()) || (again && absl::IsResourceExhausted(response.status()));
    if (response.ok()) Settle(id);
    if (!response.ok() && !in_doubt) hold.reset();
    return response;
  }

  // The session for that next try. It is the hold's own while that lives, though a Client that is
  // dropped leaves its handles a second session with the same daemon.
  std::shared_ptr<Session> OrSessionOf(const std::optional<Hold>& hold) {
    return hold && !hold->session().lost() ? hold->ref().session : shared_from_this();
  }

  // Gives the daemon `fds`, if there are any, for the time that `call` takes to send `request`.
  template <typename Request, typename Send>
  auto WithOffer(absl::Span<const int> fds, Request& request, CallTimes times, Send call)
      -> decltype(call()) {
    if (fds.empty()) return call();
    TB_ASSIGN_OR_RETURN(const auto lock, offer_mutex_.LockUnlessInterrupted());
    const ScopeExit withdraw([this] { link_.Withdraw(); });
    while (true) {
      request.set_offer(++last_offer_);
      const absl::Status offered = link_.Offer(last_offer_, fds, times.answer);
      auto result = offered.ok() ? call() : offered;
      // A daemon that was restarted meanwhile has lost them.
      if (!absl::IsAborted(result.status()) || times.answer.passed()) return result;
    }
  }

  absl::StatusOr<std::vector<UniqueFd>> Fetch(uint64_t hold, absl::Span<const uint64_t> objects) {
    return link_.Fetch(hold, objects, UsualTimes().answer);
  }

  const std::shared_ptr<Spares>& spares() const { return spares_; }

  // An id that no call has used yet.
  absl::StatusOr<Hold> NewHold();

  // Registers `watcher` until `hold` is released. Its Sync is called soon, for earlier changes.
  void Watch(uint64_t hold, std::weak_ptr<Watcher> watcher);
  // Has its watcher's Sync called by this time. 0 means every hold. It allocates nothing.
  void SyncBy(uint64_t hold, Deadline time) { Schedule(hold, &Watched::due, time); }
  // The same for its Tick.
  void TickBy(uint64_t hold, Deadline time) { Schedule(hold, &Watched::tick, time); }

 private:
  friend Hold;
  using Lock = std::unique_lock<LightMutex>;

  struct Watched {
    std::weak_ptr<Watcher> watcher;
    Deadline due = Deadline::Never();
    Deadline tick = Deadline::Never();
    absl::Duration pause = absl::ZeroDuration();  // After its last Sync, which failed.
  };

  Session(const Endpoint& endpoint, std::weak_ptr<Connector> owner, Link::Greeted greeted);
  ~Session() = default;
  // Deletes it. The worker can drop the last reference, and then does that as it ends.
  static void Close(Session* session);
  bool OnWorker() const { return worker_.is_current(); }

  absl::StatusOr<Hold> BeginHold();
  void Settle(uint64_t hold);
  void Release(uint64_t hold);
  // 0 if the daemon knows of every release so far, else a mark for AwaitReleases.
  uint64_t UnsentReleases();
  absl::Status AwaitReleases(uint64_t mark, Deadline deadline);

  void Schedule(uint64_t hold, Deadline Watched::* which, Deadline time);

  void Listen();
  void Work();
  // These release the lock while they work.
  void Serve(Lock& lock);
  bool SendReleases(Lock& lock);  // Whether it succeeded.
  void SyncWatchers(Lock& lock);
  void TellOrphans(Lock& lock);

  const std::shared_ptr<Spares> spares_ = std::make_shared<Spares>(*this);
  const Endpoint endpoint_;
  const std::weak_ptr<Connector> owner_;
  const std::shared_ptr<Connector> fallback_connector_;
  Link link_;
  Rpc rpc_;

  InterruptibleMutex offer_mutex_;  // The daemon keeps one offer.
  uint64_t last_offer_ = 0;

  LightMutex mutex_;  // A frame's path takes it when a stream departs.
  EventCount work_;
  EventCount released_;
  uint64_t next_hold_ = 1;
  std::set<uint64_t> pending_;
  // Dropped holds whose release the daemon has not yet acknowledged. Room is reserved for every
  // hold, so that dropping one allocates nothing.
  std::vector<uint64_t> releases_;
  size_t hold_count_ = 0;       // Not yet dropped.
  uint64_t release_count_ = 0;  // Ever queued.
  std::map<uint64_t, Watched> watchers_;
  Deadline next_sync_ = Deadline::Never();  // No watcher is due sooner.
  bool resting_ = false;  // The worker lets releases gather, and need not be woken for them.
  bool closing_ = false;
  bool closed_by_worker_ = false;

  // Last, so that they are joined before anything else is destroyed.
  Thread listener_;
  Thread worker_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_SESSION_H_
