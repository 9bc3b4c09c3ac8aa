// An end's place on a stream, and how it comes back when the daemon has lost its state. Publishers,
// subscribers and the members of a StreamSet all recover in this one way.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_ATTACHMENT_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_ATTACHMENT_H_

#include <mutex>
#include <optional>
#include <string>

#include "client/src/session/watched_hold.h"
#include "shm/os/interruptible_mutex.h"

namespace tensorbroker::internal {

// Thread-safe.
class Attachment : public Watcher {
 public:
  enum class State {
    kAttached,     // The daemon knows this end.
    kOrphaned,     // It does not. Frames still flow, and the session's thread tries to reattach.
    kReattaching,  // A new daemon has been asked, and may have said yes without our hearing it.
    kLost,         // A daemon has refused it, and refusal() says why.
  };

  const std::string& name() const { return name_; }
  const std::string& quoted_name() const { return quoted_name_; }
  const WatchedHold& hold() const { return hold_; }
  bool orphaned() const { return hold_.lost(); }
  State state() const;
  absl::Status refusal() const;

  // ABORTED, with the refusal if there is one.
  absl::Status OrphanedError() const;

  absl::Status Sync() final;
  void Orphaned(Session* successor) final;
  void Detach() final;

 protected:
  Attachment(Hold hold, std::string_view name);

  // For a call that needs the daemon now, and may come before the session's thread has reattached.
  // It gives the right to make calls.
  absl::StatusOr<InterruptibleMutex::Lock> LockAttached();

  // Has `successor` take this end, through Reattach. It needs that right.
  absl::Status Heal(Session& successor);

  // The program has dropped it, and the daemon is about to be told.
  virtual void Closing() = 0;

  // These have that right.

  // Catches up with the daemon's table.
  virtual absl::Status Reconcile() = 0;
  // Makes the call that takes `hold`; see Session::AcquireInto. NOT_FOUND means "not yet".
  virtual absl::Status Reattach(Session& session, std::optional<Hold>& hold) = 0;
  // Called ten times a second while there is no daemon to report on the other ends.
  virtual void WatchPeers() = 0;
  virtual void StateChanged() = 0;

 private:
  WatchedHold hold_;
  const std::string name_;
  const std::string quoted_name_;

  InterruptibleMutex control_mutex_;  // Held while the daemon works, so never on a frame's path.
  std::optional<Hold> next_hold_;     // Set while it is reattaching.
  Deadline next_try_ = Deadline::At(0);

  mutable LightMutex mutex_;
  State last_outcome_ = State::kAttached;  // Of Heal.
  absl::Status refusal_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_ATTACHMENT_H_
