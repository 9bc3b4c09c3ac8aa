#include "client/src/stream/attachment.h"

#include <utility>

#include "client/src/session/connector.h"
#include "shm/format.h"
#include "shm/out_of_memory.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

constexpr absl::Duration kPauseAfterRefusal = absl::Seconds(1);

}  // namespace

Attachment::Attachment(Hold hold, std::string_view name)
    : hold_(std::move(hold)), name_(name), quoted_name_(Quote(name)) {}

Attachment::State Attachment::state() const {
  const std::lock_guard lock(mutex_);
  return last_outcome_ == State::kAttached && hold_.lost() ? State::kOrphaned : last_outcome_;
}

absl::Status Attachment::refusal() const {
  const std::lock_guard lock(mutex_);
  return refusal_;
}

absl::Status Attachment::OrphanedError() const {
  const absl::Status reason = refusal();
  return absl::AbortedError(Sprintf(
      "stream %s is orphaned: tensorbrokerd was stopped or restarted, and has forgotten it; %s",
      quoted_name_,
      reason.ok() ? "it heals when its publisher reaches a daemon"
                  : "it has not healed: " + std::string(reason.message())));
}

absl::Status Attachment::Sync() {
  // The session's thread has other streams to serve, and comes back to this one.
  const std::unique_lock lock(control_mutex_, std::try_to_lock);
  return lock ? Reconcile() : absl::UnavailableError("another thread is calling the daemon");
}

void Attachment::Orphaned(Session* successor) {
  const std::unique_lock lock(control_mutex_, std::try_to_lock);
  if (!lock || !hold_.lost()) return;
  WatchPeers();
  if (successor != nullptr && next_try_.passed()) Heal(*successor).IgnoreError();
}

void Attachment::Detach() {
  CatchOutOfMemory([this] {
    Closing();
    return absl::OkStatus();
  }).IgnoreError();
  hold_.Drop();
}

absl::StatusOr<InterruptibleMutex::Lock> Attachment::LockAttached() {
  TB_ASSIGN_OR_RETURN(InterruptibleMutex::Lock lock, control_mutex_.LockUnlessInterrupted());
  if (!hold_.lost()) return lock;
  const std::shared_ptr<Session> lost = hold_.ref().session;
  const auto successor = lost->connector()->LiveSession(lost->UsualTimes());
  const absl::Status healed = successor.ok() ? Heal(**successor) : successor.status();
  if (healed.ok()) return lock;
  return absl::IsCancelled(healed) ? healed : DaemonLostError();
}

absl::Status Attachment::Heal(Session& successor) {
  const std::shared_ptr<Session> session = successor.OrSessionOf(next_hold_);
  const absl::Status healed = Reattach(*session, next_hold_);
  if (healed.ok()) hold_.Replace(next_hold_, *this);
  State outcome = State::kLost;
  if (healed.ok()) {
    outcome = State::kAttached;
  } else if (IsUnanswered(healed) && !session->lost()) {
    outcome = State::kReattaching;
  } else if (session->lost() || (absl::IsNotFound(healed) && hold_.lost())) {
    outcome = State::kOrphaned;
  }
  if (outcome == State::kLost) next_try_ = Deadline::After(kPauseAfterRefusal);
  std::unique_lock lock(mutex_);
  refusal_ = outcome == State::kLost ? healed : absl::OkStatus();
  const bool changed = std::exchange(last_outcome_, outcome) != outcome || healed.ok();
  lock.unlock();
  if (changed) StateChanged();
  return healed;
}

}  // namespace tensorbroker::internal
