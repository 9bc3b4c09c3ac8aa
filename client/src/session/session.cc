#include "client/src/session/session.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <system_error>

#include "absl/strings/str_format.h"
#include "client/src/session/signals_blocked.h"
#include "shm/runtime_dir.h"

namespace tensorbroker::internal {
namespace {

// So a program that opens and drops in a loop makes one call a turn, and not two.
constexpr std::chrono::milliseconds kPauseAfterWork{2};
constexpr std::chrono::milliseconds kPauseAfterFailure{100};
constexpr std::chrono::seconds kOrphanPeriod{1};

}  // namespace

Hold::~Hold() {
  if (session_ != nullptr && !InForkedChild()) session_->Release(id_);
}

absl::StatusOr<std::shared_ptr<Session>> Session::Open(const std::string& runtime_dir,
                                                       absl::Duration timeout, Deadline deadline) {
  TB_ASSIGN_OR_RETURN(Link::Greeted greeted, Link::Connect(runtime_dir, deadline));
  WatchForks();
  const SignalsBlocked quiet;
  auto session = MakeUninheritable<Session>(runtime_dir, timeout, std::move(greeted));
  try {
    session->listener_ = std::thread(&Session::Listen, session.get());
    session->worker_ = std::thread(&Session::Work, session.get());
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrFormat("starting a thread: %s", error.what()));
  }
  return session;
}

Session::Session(const std::string& runtime_dir, absl::Duration timeout, Link::Greeted greeted)
    : timeout_(timeout),
      link_(std::move(greeted.socket), std::bind_front(&Session::SeatsChanged, this)),
      rpc_(runtime_dir + kBrokerSocket, std::move(greeted.token)) {}

Session::~Session() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    work_.notify_one();
  }
  link_.HangUp();  // That releases whatever is left, and ends the listener, which ends any call.
  if (listener_.joinable()) listener_.join();
  if (worker_.joinable()) worker_.join();
}

absl::StatusOr<Hold> Session::BeginHold() {
  TB_RETURN_IF_ERROR(CheckNotForked());
  const std::lock_guard lock(mutex_);
  if (pending_.size() == wire::kMaxPendingCalls) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "this client has %d calls under way, which is the limit", wire::kMaxPendingCalls));
  }
  pending_.insert(next_hold_);
  return Hold(shared_from_this(), next_hold_++);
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
    if (lost()) return;
    releases_.push_back(hold);
    ++release_count_;
    if (resting_) return;
  }
  work_.notify_one();
}

uint64_t Session::UnsentReleases() {
  const std::lock_guard lock(mutex_);
  return releases_.empty() ? 0 : release_count_;
}

void Session::AwaitReleases(uint64_t mark, Deadline deadline) {
  std::unique_lock lock(mutex_);
  released_.wait_until(lock, deadline.as_time_point(),
                       [&] { return release_count_ - releases_.size() >= mark || lost(); });
}

void Session::Watch(uint64_t hold, std::weak_ptr<StreamWatcher> watcher) {
  const std::lock_guard lock(mutex_);
  watchers_[hold] = std::move(watcher);
  stale_seats_.insert(hold);
  work_.notify_one();
}

void Session::SeatsChanged(uint64_t hold) {
  const std::lock_guard lock(mutex_);
  stale_seats_.insert(hold);
  work_.notify_one();
}

void Session::Listen() {
  pthread_setname_np(pthread_self(), "tb-listener");
  link_.Listen();
  rpc_.Close();
  const std::lock_guard lock(mutex_);
  work_.notify_one();
  released_.notify_all();
}

void Session::Work() {
  pthread_setname_np(pthread_self(), "tb-worker");
  std::unique_lock lock(mutex_);
  while (!lost()) {
    work_.wait(lock, [this] { return !releases_.empty() || !stale_seats_.empty() || lost(); });
    const bool sent = SendReleases(lock);
    const bool failed = !SyncSeats(lock) || !sent;
    resting_ = true;
    work_.wait_for(lock, failed ? kPauseAfterFailure : kPauseAfterWork,
                   [&] { return lost() || (!failed && !stale_seats_.empty()); });
    resting_ = false;
  }
  while (!closing_) {
    TellOrphans(lock);
    work_.wait_for(lock, kOrphanPeriod, [this] { return closing_; });
  }
}

bool Session::SendReleases(std::unique_lock<std::mutex>& lock) {
  if (releases_.empty()) return true;
  const auto count = static_cast<std::ptrdiff_t>(std::min(releases_.size(), wire::kMaxReleases));
  v1::ReleaseRequest request;
  request.mutable_holds()->Add(releases_.begin(), releases_.begin() + count);
  request.set_next_hold(next_hold_);
  request.mutable_pending()->Add(pending_.begin(), pending_.end());
  lock.unlock();
  const bool sent = rpc_.Call(request, {Deadline::Never(), Deadline::Never()}).ok();
  lock.lock();
  if (sent) releases_.erase(releases_.begin(), releases_.begin() + count);
  released_.notify_all();
  return sent;
}

bool Session::SyncSeats(std::unique_lock<std::mutex>& lock) {
  bool all_synced = true;
  for (const uint64_t hold : std::exchange(stale_seats_, {})) {
    const auto found = watchers_.find(hold);
    std::shared_ptr<StreamWatcher> watcher =
        found == watchers_.end() ? nullptr : found->second.lock();
    if (watcher == nullptr) continue;
    lock.unlock();
    const bool synced = watcher->SyncSeats(*this).ok();
    watcher.reset();
    lock.lock();
    if (!synced) stale_seats_.insert(hold);
    all_synced &= synced;
  }
  return all_synced;
}

void Session::TellOrphans(std::unique_lock<std::mutex>& lock) {
  const auto watchers = watchers_;
  lock.unlock();
  for (const auto& [hold, weak] : watchers) {
    if (const std::shared_ptr<StreamWatcher> watcher = weak.lock()) watcher->Orphaned();
  }
  lock.lock();
}

}  // namespace tensorbroker::internal
