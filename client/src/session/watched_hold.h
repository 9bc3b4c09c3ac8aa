// A watcher's hold, which healing replaces with one on a later session.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_WATCHED_HOLD_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_WATCHED_HOLD_H_

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "client/src/session/session.h"
#include "shm/os/light_mutex.h"

namespace tensorbroker::internal {

// Thread-safe.
class WatchedHold {
 public:
  explicit WatchedHold(Hold hold) : ref_(hold.ref()), hold_(std::move(hold)) {}

  // After Drop, calls through it fail.
  HoldRef ref() const {
    const std::lock_guard lock(mutex_);
    return ref_;
  }
  bool lost() const {
    const std::lock_guard lock(mutex_);
    return ref_.session->lost();
  }

  void Watch(Watcher& watcher) const {
    const HoldRef present = ref();
    present.session->Watch(present.id, watcher.weak_from_this());
  }
  // Has the watcher's Sync called soon, or by a given time.
  void Poke(Deadline time = Deadline::At(0)) const {
    const HoldRef present = ref();
    present.session->SyncBy(present.id, time);
  }

  void TickBy(Deadline time) const {
    if (time == Deadline::Never()) return;
    const HoldRef present = ref();
    present.session->TickBy(present.id, time);
  }

  // Takes `next`, and watches it in place of the present one unless that has been dropped.
  void Replace(std::optional<Hold>& next, Watcher& watcher) {
    next->session().Watch(next->id(), watcher.weak_from_this());  // If it throws, `next` stays.
    HoldRef other_ref = next->ref();
    std::optional<Hold> other = std::exchange(next, std::nullopt);
    std::unique_lock lock(mutex_);
    if (!hold_) return;
    std::swap(ref_, other_ref);
    hold_.swap(other);
    lock.unlock();
    Poke();  // A Sync that has run by now used the old one.
  }
  void Drop() {
    std::optional<Hold> dropped;
    const std::lock_guard lock(mutex_);
    hold_.swap(dropped);
  }

 private:
  mutable LightMutex mutex_;
  HoldRef ref_;
  std::optional<Hold> hold_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_WATCHED_HOLD_H_
