// The ledger, its lock, and what follows each change to it.

#ifndef TENSORBROKER_DAEMON_CORE_H_
#define TENSORBROKER_DAEMON_CORE_H_

#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "daemon/io/event_loop.h"
#include "daemon/ledger/ledger.h"
#include "daemon/memory/depot.h"
#include "daemon/state/fd_store.h"
#include "daemon/state/journal.h"

namespace tensorbroker::daemon {

class Core {
 public:
  // Holds the daemon's one lock, and so must never wait for a client or for memory. When it ends,
  // the ledger's changes are saved, then observed, and only then are callers answered.
  class Turn {
   public:
    explicit Turn(Core& core) : core_(core), lock_(core.mutex_) {}
    ~Turn();

   private:
    Core& core_;
    std::unique_lock<std::mutex> lock_;
  };

  // Runs within the turn, and may change the ledger again.
  using Observer = std::function<void(const v1::Transaction&)>;

  Core(const Limits& limits, Depot& depot, FdStore& store);

  // Rebuilds what an earlier daemon left in the store. State that cannot be read is dropped.
  absl::Status Start(EventLoop& loop);

  // Observers are called in the order in which they were added.
  void Observe(Observer observer) { observers_.push_back(std::move(observer)); }

  Depot& depot() { return depot_; }

  // These need a Turn.
  Ledger& ledger() { return ledger_; }
  void AfterTurn(std::function<void()> answer) { answers_.push_back(std::move(answer)); }
  bool saving() const { return journal_.has_value(); }

 private:
  absl::Status OpenJournal();
  void Save(const v1::Transaction& transaction);
  void Commit();
  void ScheduleExpiry();

  Depot& depot_;
  FdStore& store_;
  std::mutex mutex_;
  Ledger ledger_;
  StoredFd journal_fd_;
  std::optional<Journal> journal_;
  Timer expiry_timer_;
  Deadline next_expiry_ = Deadline::Never();
  std::vector<Observer> observers_;
  std::vector<std::function<void()>> answers_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_CORE_H_
