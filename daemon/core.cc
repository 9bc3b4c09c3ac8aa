#include "daemon/core.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/io/log.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

constexpr StoreKey kJournalKey = {StoreKey::kJournal};

// Ids are taken far more slowly than one a microsecond, so a daemon that starts from the uptime
// repeats none of an earlier daemon's, even with no saved state.
uint64_t FirstId() { return NowNanos() / 1000; }

}  // namespace

Transaction::~Transaction() {
  core_.Commit(*this);
  lock_.unlock();
  for (const auto& answer : answers_) answer();
}

Core::Core(const AccessRules& rules, Quota& quota, ObjectManager& object_manager, FdStore& store)
    : object_manager_(object_manager),
      store_(store),
      record_costs_(object_manager, quota),
      ledger_(quota.limits(), FirstId(), NowNanos, rules,
              std::bind_front(&RecordCosts::CheckRoom, &record_costs_)) {}

absl::Status Core::Start(EventLoop& loop) {
  TB_RETURN_IF_ERROR(expiry_timer_.Start(loop, [this] {
    const Transaction transaction(*this);
    next_expiry_ = Deadline::Never();
    ledger_.ExpireTickets();
  }));
  Transaction transaction(*this);
  if (store_.enabled()) TB_RETURN_IF_ERROR(OpenJournal());
  const size_t saved = ledger_.tables().objects.size();
  ledger_.Repair([this](const v1::ObjectRecord& object) {
    return store_.Inherited(ObjectStore::KeyOf(object));
  });
  if (const size_t lost = saved - ledger_.tables().objects.size(); lost > 0) {
    Log(Priority::kError, absl::StrCat(lost, " saved objects are lost: the store lacks some"));
  }
  for (const auto& [id, object] : ledger_.tables().objects) object_manager_.Restore(object);
  for (const auto& [id, view] : ledger_.tables().views) record_costs_.Add(view);
  if (journal_ && journal_->version() == 1) ledger_.MigrateFromVersion1();
  Commit(transaction);
  if (journal_ && journal_->version() != kStateVersion) Compact();
  v1::ChangeSet restart;
  restart.set_restarts(counters_.restarts);
  Save(restart);
  return absl::OkStatus();
}

Registration Core::AddObserver(std::list<Observer>& list, Observer observer) {
  const std::lock_guard lock(mutex_);
  const auto place = list.insert(list.end(), std::move(observer));
  return Registration([this, &list, place] {
    const std::lock_guard erasing(mutex_);
    list.erase(place);
  });
}

absl::Status Core::OpenJournal() {
  journal_fd_ = store_.Take(kJournalKey);
  if (journal_fd_.valid()) {
    std::vector<v1::ChangeSet> history;
    const absl::StatusOr<Journal> journal = Journal::Open(journal_fd_.get(), history);
    if (journal.ok()) {
      for (const v1::ChangeSet& change_set : history) {
        ledger_.Replay(change_set);
        counters_.restarts = std::max<uint64_t>(counters_.restarts, change_set.restarts());
      }
      journal_ = *journal;
      ++counters_.restarts;
      return absl::OkStatus();
    }
    Log(Priority::kError, absl::StrCat("starting empty, since ", journal.status().message()));
    journal_fd_ = StoredFd();
  }
  TB_ASSIGN_OR_RETURN(UniqueFd fd,
                      OwnFd(memfd_create("tensorbroker:journal", MFD_CLOEXEC), "memfd_create"));
  if (fchmod(fd.get(), 0600) != 0) return SystemError("fchmod");  // It has the tokens.
  TB_ASSIGN_OR_RETURN(journal_, Journal::Create(fd.get()));
  TB_ASSIGN_OR_RETURN(journal_fd_, store_.Put(kJournalKey, std::move(fd)));
  return store_.Barrier();
}

void Core::Save(const v1::ChangeSet& change_set) {
  if (journal_) AbandonJournalUnless(journal_->Append(change_set));
  if (journal_ && journal_->bloated()) Compact();
}

void Core::Compact() {
  if (!journal_) return;
  v1::ChangeSet snapshot = ledger_.Snapshot();
  snapshot.set_restarts(counters_.restarts);
  AbandonJournalUnless(journal_->Compact(snapshot));
}

void Core::AbandonJournalUnless(const absl::Status& written) {
  if (written.ok()) return;
  // A journal with a gap would bring back holds that have gone, and lose ones that have not.
  journal_->Abandon();
  journal_.reset();
  Log(Priority::kError, absl::StrCat("nothing will survive the next restart: ", written.message()));
}

void Core::Commit(Transaction& transaction) {
  for (v1::ChangeSet changes; !(changes = ledger_.TakeChanges()).changes().empty();) {
    Save(changes);
    for (const Observer& observer : early_observers_) observer(transaction, changes);
    for (const v1::Change& change : changes.changes()) {
      if (change.erase() && change.has_object()) object_manager_.Free(change.object().id());
      if (change.has_view()) {
        change.erase() ? record_costs_.Remove(change.view()) : record_costs_.Add(change.view());
      }
      if (change.update() && change.has_object()) object_manager_.Recharge(change.object());
    }
    for (const Observer& observer : observers_) observer(transaction, changes);
  }
  ScheduleExpiry();
}

void Core::ScheduleExpiry() {
  const auto& expiries = ledger_.records().expiries();
  if (expiries.empty() || Deadline::At(expiries.begin()->first) >= next_expiry_) return;
  next_expiry_ = Deadline::At(expiries.begin()->first);
  expiry_timer_.Set(next_expiry_);
}

}  // namespace tensorbroker::daemon
