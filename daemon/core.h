// The ledger, its lock, and what follows each change to it.

#ifndef TENSORBROKER_DAEMON_CORE_H_
#define TENSORBROKER_DAEMON_CORE_H_

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/io/event_loop.h"
#include "daemon/io/registration.h"
#include "daemon/ledger/ledger.h"
#include "daemon/memory/object_manager.h"
#include "daemon/memory/record_costs.h"
#include "daemon/state/fd_store.h"
#include "daemon/state/journal.h"

namespace tensorbroker::daemon {

class Transaction;

// What has happened, for the Admin service to report.
struct Counters {
  std::map<std::pair<std::string_view, absl::StatusCode>, uint64_t> calls;  // By method and answer.
  uint64_t restarts = 0;                                                    // This one is saved.
};

// The ledger is private to it, and is reached only through a Transaction.
class Core {
 public:
  // Runs as a transaction ends, and may change the ledger again.
  using Observer = std::function<void(Transaction&, const v1::ChangeSet&)>;

  Core(const AccessRules& rules, Quota& quota, ObjectManager& object_manager, FdStore& store);

  // Rebuilds what an earlier daemon left in the store. State that cannot be read is dropped.
  absl::Status Start(EventLoop& loop);

  // Observers are called in the order in which they were added. Adding one and ending its
  // Registration both take the lock, so neither may happen in a transaction. Once the Registration
  // has ended, the observer is not running.
  Registration Observe(Observer observer) { return AddObserver(observers_, std::move(observer)); }
  // The same, but it runs while the objects that the changes erase can still be borrowed.
  Registration ObserveBeforeFreeing(Observer observer) {
    return AddObserver(early_observers_, std::move(observer));
  }

  ObjectManager& object_manager() { return object_manager_; }

 private:
  friend Transaction;

  Registration AddObserver(std::list<Observer>& list, Observer observer);

  // These need the lock.
  absl::Status OpenJournal();
  void Save(const v1::ChangeSet& change_set);
  void Compact();
  void AbandonJournalUnless(const absl::Status& written);
  void Commit(Transaction& transaction);
  void ScheduleExpiry();

  ObjectManager& object_manager_;
  FdStore& store_;
  std::mutex mutex_;
  RecordCosts record_costs_;
  Ledger ledger_;
  Counters counters_;
  StoredFd journal_fd_;
  std::optional<Journal> journal_;
  Timer expiry_timer_;
  Deadline next_expiry_ = Deadline::Never();
  std::list<Observer> early_observers_;
  std::list<Observer> observers_;
};

// Holds the daemon's one lock, and so must never wait for a client or for memory. When it ends, the
// ledger's changes are saved, then observed, and only then are callers answered. A function that
// needs the lock takes a Transaction, or the Ledger that came from one, and keeps neither.
class Transaction {
 public:
  explicit Transaction(Core& core) : core_(core), lock_(core.mutex_) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  // Not on a temporary, whose lock would be gone by the time that the ledger is used.
  Ledger& ledger() & { return core_.ledger_; }
  Counters& counters() & { return core_.counters_; }

  // Whether changes survive a restart.
  bool durable() const { return core_.journal_.has_value(); }

  // Runs `answer` once the changes are saved and the lock is released.
  void AfterCommit(std::function<void()> answer) { answers_.push_back(std::move(answer)); }

 private:
  Core& core_;
  std::unique_lock<std::mutex> lock_;
  std::vector<std::function<void()>> answers_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_CORE_H_
