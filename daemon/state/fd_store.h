// systemd's descriptor store, which keeps what we put in it open across a crash or a restart and
// hands it to the next daemon.

#ifndef TENSORBROKER_DAEMON_STATE_FD_STORE_H_
#define TENSORBROKER_DAEMON_STATE_FD_STORE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::daemon {

// A descriptor's name in the store: a letter and an id.
struct StoreKey {
  enum Kind : char { kObject = 'o', kDmaBuf = 'd', kSocket = 's', kPidfd = 'p', kJournal = 'j' };

  Kind kind;
  uint64_t id = 0;

  std::string Name() const;
};

class FdStore;

// A descriptor, and its place in the store if there is one. Both end together.
class StoredFd {
 public:
  StoredFd() = default;
  int get() const { return fd_.get(); }
  bool valid() const { return fd_.valid(); }

 private:
  friend FdStore;

  struct Remove {
    void operator()(std::string* name) const;
    FdStore* store;
  };

  UniqueFd fd_;
  std::unique_ptr<std::string, Remove> name_;
};

// Thread-safe once the inherited descriptors have been taken. It outlives its StoredFds.
class FdStore {
 public:
  // Takes all that systemd passed to this process. There is a store if $FDSTORE gives its size.
  FdStore();

  bool enabled() const { return capacity_ > 0; }

  // The sockets that were passed by socket activation.
  std::vector<UniqueFd> TakeListeners() { return std::exchange(listeners_, {}); }

  // What an earlier daemon stored.
  bool Inherited(StoreKey key) const { return inherited_.contains(key.Name()); }
  StoredFd Take(StoreKey key);  // Not valid if it is not there.
  void DropUntaken() { inherited_.clear(); }

  // With no store, this only keeps `fd`. Call Barrier before relying on it.
  absl::StatusOr<StoredFd> Put(StoreKey key, UniqueFd fd);

  // Blocks until systemd has dealt with every earlier Put.
  absl::Status Barrier() const;

  // From now on, nothing is removed: the daemon is exiting, and the next one needs it all.
  void Freeze() { frozen_ = true; }

 private:
  friend StoredFd::Remove;

  StoredFd Keep(std::string name, UniqueFd fd);

  uint64_t capacity_ = 0;
  // sd_notify reports success even when the store is full, so we count.
  std::atomic<uint64_t> count_ = 0;
  std::atomic<bool> frozen_ = false;
  std::vector<UniqueFd> listeners_;
  std::map<std::string, StoredFd> inherited_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_STATE_FD_STORE_H_
