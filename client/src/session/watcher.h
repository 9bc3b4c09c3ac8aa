// Work that a session's own thread does for a hold.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_WATCHER_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_WATCHER_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "shm/os/per_process.h"

namespace tensorbroker::internal {

class Session;

class Watcher : public Uninheritable, public std::enable_shared_from_this<Watcher> {
 public:
  virtual ~Watcher() = default;

  // What the hold is on has changed. After an error this is called again, less and less often.
  virtual absl::Status Sync() = 0;
  // Called at the time that it gave Session::TickBy, and before each Sync and Orphaned. It must ask
  // again if it still wants that time, and must not wait for the daemon.
  virtual void Tick() {}
  // Called ten times a second once the hold's session is lost. `successor` is a session with the
  // daemon that serves now, or null if none does.
  virtual void Orphaned(Session* successor) = 0;
  // The program has no more use for it. The session's thread may still be inside the calls above.
  virtual void Detach() = 0;
};

// The program's pointer to a watcher. Its last copy calls Detach, so that holds are released in the
// order in which the program drops them, whatever the session's thread is doing.
template <typename T>
std::shared_ptr<T> DetachOnLastUser(std::shared_ptr<T> watcher) {
  return OnLastUse(std::move(watcher), [](const std::shared_ptr<T>& last) { last->Detach(); });
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_WATCHER_H_
