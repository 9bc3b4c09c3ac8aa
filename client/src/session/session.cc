#include "client/src/session/session.h"

#include <algorithm>
#include <functional>

#include "client/src/session/connector.h"
#include "shm/format.h"
#include "shm/out_of_memory.h"
#include "shm/runtime_dir.h"

namespace tensorbroker::internal {

namespace {

// So a program that opens and drops in a loop makes one call a turn, and not two.
constexpr absl::Duration kPauseAfterWork = absl::Milliseconds(2);
constexpr absl::Duration kFirstRetry = absl::Milliseconds(10);
constexpr absl::Duration kLastRetry = absl::Milliseconds(500);
constexpr absl::Duration kOrphanPeriod = absl::Milliseconds(100);

}  // namespace

bool IsUnanswered(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsUnavailable(status) || absl::IsInternal(status) || status == kOutOfMemory;
}

Hold::~Hold() {
  if (ref_.session != nullptr && !session().inherited()) session().Release(id());
}

absl::StatusOr<std::shared_ptr<Session>> Session::Open(const Endpoint& endpoint,
                                                       std::weak_ptr<Connector> owner,
                                                       CallTimes times) {
  TB_ASSIGN_OR_RETURN(Link::Greeted greeted,
                      Link::Connect(endpoint.runtime_dir, endpoint.name, times.wait, times.answer));
  std::shared_ptr<Session> session(new Session(endpoint, std::move(owner), std::move(greeted)),
                                   &Close);
  TB_ASSIGN_OR_RETURN(
      session->listener_,
      Thread::Start("tb-listener", std::bind_front(&Session::Listen, session.get())));
  TB_ASSIGN_OR_RETURN(session->worker_,
                      Thread::Start("tb-worker", std::bind_front(&Session::Work, session.get())));
  return session;
}

Session::Session(const Endpoint& endpoint, std::weak_ptr<Connector> owner, Link::Greeted greeted)
    : endpoint_(endpoint),
      owner_(std::move(owner)),
      fallback_connector_(std::make_shared<Connector>(endpoint)),
      link_(std::move(greeted.socket), [this](uint64_t hold) { SyncBy(hold, Deadline::At(0)); }),
      rpc_(endpoint.runtime_dir + kBrokerSocket, std::move(greeted.token)) {}

void Session::Close(Session* session) {
  if (session->inherited()) return;
  const bool on_worker = session->OnWorker();
  {
    const std::lock_guard lock(session->mutex_);
    session->closing_ = true;
    session->closed_by_worker_ = on_worker;
  }
  session->work_.Notify();
  // That releases whatever is left, and ends the listener, which ends any call.
  session->link_.HangUp();
  if (on_worker) {
    session->worker_.Detach();
  } else {
    delete session;
  }
}

std::shared_ptr<Connector> Session::connector() const {
  const std::shared_ptr<Connector> owner = owner_.lock();
  return owner != nullptr ? owner : fallback_connector_;
}

absl::StatusOr<Hold> Session::BeginHold() {
  const std::lock_guard lock(mutex_);
  if (pending_.size() == wire::kMaxPendingCalls) {
    return absl::ResourceExhaustedError(
        Sprintf("this client has %d calls under way, which is the limit", wire::kMaxPendingCalls));
  }
  if (releases_.size() + hold_count_ >= releases_.capacity()) {
    releases_.reserve(2 * (releases_.size() + hold_count_ + 1));
  }
  pending_.insert(next_hold_);
  ++hold_count_;
  return Hold({shared_from_this(), next_hold_++});
}

absl::StatusOr<Hold> Session::NewHold() {
  TB_ASSIGN_OR_RETURN(Hold hold, BeginHold());
  Settle(hold.id());
  return hold;
}

void Session::Settle(uint64_t hold) {
  const std::lock_guard lock(mutex_);
  pending_.erase(hold);
}

void Session::Release(uint64_t hold) {
  link_.Forget(hold);
  {
    const std::lock_guard lock(mutex_);
    watchers_.erase(hold);
    pending_.erase(hold);
    --hold_count_;
    if (lost()) return;
    releases_.push_back(hold);
    ++release_count_;
    if (resting_) return;
  }
  work_.Notify();
}

uint64_t Session::UnsentReleases() {
  const std::lock_guard lock(mutex_);
  return releases_.empty() ? 0 : release_count_;
}

absl::Status Session::AwaitReleases(uint64_t mark, Deadline deadline) {
  Lock lock(mutex_);
  const auto sent = [&] { return release_count_ - releases_.size() >= mark || lost(); };
  return released_.WaitUntil(lock, deadline, sent);
}

void Session::Watch(uint64_t hold, std::weak_ptr<Watcher> watcher) {
  {
    const std::lock_guard lock(mutex_);
    watchers_[hold] = {std::move(watcher)};
  }
  SyncBy(hold, Deadline::At(0));
}

void Session::Schedule(uint64_t hold, Deadline Watched::* which, Deadline time) {
  {
    const std::lock_guard lock(mutex_);
    const auto end = hold == 0 ? watchers_.end() : watchers_.upper_bound(hold);
    for (auto next = watchers_.lower_bound(hold); next != end; ++next)
      next->second.*which = std::min(next->second.*which, time);
    if (time >= next_sync_ && !lost()) return;
    next_sync_ = time;
  }
  work_.Notify();
}

void Session::Listen() {
  link_.Listen();
  rpc_.Close();
  const std::lock_guard lock(mutex_);
  work_.Notify();
  released_.Notify();
}

void Session::Work() {
  Lock lock(mutex_);
  Serve(lock);
  while (!closing_) {
    TellOrphans(lock);
    work_.WaitUntil(lock, Deadline::After(kOrphanPeriod), [this] { return closing_; })
        .IgnoreError();
    while (!closing_ && watchers_.empty()) work_.Wait(lock, Deadline::Never());
  }
  lock.unlock();
  if (closed_by_worker_) delete this;
}

void Session::Serve(Lock& lock) {
  while (!lost()) {
    if (releases_.empty() && !next_sync_.passed()) {
      work_.Wait(lock, next_sync_);
      continue;
    }
    const bool sent = SendReleases(lock);
    SyncWatchers(lock);
    resting_ = true;
    const Deadline rested = Deadline::After(sent ? kPauseAfterWork : kOrphanPeriod);
    while (!lost() && !std::min(rested, next_sync_).passed())
      work_.Wait(lock, std::min(rested, next_sync_));
    resting_ = false;
  }
}

bool Session::SendReleases(Lock& lock) {
  if (releases_.empty()) return true;
  const auto count = static_cast<std::ptrdiff_t>(std::min(releases_.size(), wire::kMaxReleases));
  v1::ReleaseRequest request;
  const auto send = [&] {
    request.mutable_holds()->Add(releases_.begin(), releases_.begin() + count);
    request.set_next_hold(next_hold_);
    request.mutable_pending()->Add(pending_.begin(), pending_.end());
    lock.unlock();
    const ScopeExit relock([&lock] { lock.lock(); });
    return rpc_.Call(request, {Deadline::Never(), Deadline::Never()}).status();
  };
  const bool sent = CatchOutOfMemory(send).ok();
  if (sent) releases_.erase(releases_.begin(), releases_.begin() + count);
  released_.Notify();
  return sent;
}

void Session::SyncWatchers(Lock& lock) {
  if (!next_sync_.passed()) return;
  const Deadline now = Deadline::At(NowNanos());
  next_sync_ = Deadline::Never();
  for (auto next = watchers_.begin(); next != watchers_.end();) {
    const uint64_t hold = next->first;
    const bool syncs = next->second.due <= now;
    if (syncs || next->second.tick <= now) {
      if (syncs) next->second.due = Deadline::Never();
      next->second.tick = Deadline::Never();
      std::shared_ptr<Watcher> watcher = next->second.watcher.lock();
      lock.unlock();
      const bool synced = watcher == nullptr || CatchOutOfMemory([&] {
                                                  watcher->Tick();
                                                  return syncs ? watcher->Sync() : absl::OkStatus();
                                                }).ok();
      watcher.reset();
      lock.lock();
      next = watchers_.lower_bound(hold);
      if (next == watchers_.end() || next->first != hold) continue;
      Watched& watched = next->second;
      if (!synced) {
        watched.pause = std::clamp(2 * watched.pause, kFirstRetry, kLastRetry);
        watched.due = std::min(watched.due, Deadline::After(watched.pause));
      } else if (syncs) {
        watched.pause = absl::ZeroDuration();
      }
    }
    next_sync_ = std::min({next_sync_, next->second.due, next->second.tick});
    ++next;
  }
}

void Session::TellOrphans(Lock& lock) {
  if (watchers_.empty()) return;
  lock.unlock();
  std::shared_ptr<Session> successor = CatchOutOfMemory([this] {
                                         return connector()->LiveSession(CallTimes::AtOnce());
                                       }).value_or(nullptr);
  lock.lock();
  for (auto next = watchers_.begin(); next != watchers_.end();) {
    const uint64_t hold = next->first;
    const std::weak_ptr<Watcher> weak = next->second.watcher;
    lock.unlock();
    if (const std::shared_ptr<Watcher> watcher = weak.lock()) {
      CatchOutOfMemory([&] {
        watcher->Tick();
        watcher->Orphaned(successor.get());
        return absl::OkStatus();
      }).IgnoreError();
    }
    lock.lock();
    next = watchers_.upper_bound(hold);
  }
  lock.unlock();
  successor.reset();
  lock.lock();
}

}  // namespace tensorbroker::internal
