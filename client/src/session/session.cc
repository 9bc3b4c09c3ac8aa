#include "client/src/session/session.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <system_error>

#include "absl/strings/str_format.h"
#include "client/src/out_of_memory.h"
#include "client/src/session/connector.h"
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
  if (session_ != nullptr && !session_->inherited()) session_->Release(id_);
}

absl::StatusOr<std::shared_ptr<Session>> Session::Open(const std::string& runtime_dir,
                                                       absl::Duration timeout, Deadline deadline) {
  TB_ASSIGN_OR_RETURN(Link::Greeted greeted, Link::Connect(runtime_dir, deadline));
  const SignalsBlocked quiet;
  auto session = MakeUninheritable<Session>(runtime_dir, timeout, std::move(greeted));
  try {
    session->listener_ = std::thread(&Session::Listen, session.get());
    session->worker_ = std::thread(&Session::Work, session.get());
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "a connection needs two threads, and one did not start (%s); a limit is reached: "
        "RLIMIT_NPROC, the cgroup's pids.max (TasksMax=), or for its stack vm.max_map_count",
        error.what()));
  }
  return session;
}

Session::Session(const std::string& runtime_dir, absl::Duration timeout, Link::Greeted greeted)
    : timeout_(timeout),
      heir_(std::make_unique<Connector>(runtime_dir, timeout)),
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

absl::Status Session::CheckNotInherited() const {
  if (!inherited()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this handle was inherited through a fork, and its hold is the parent's; to share, bind or "
      "export it, open or redeem it in the child, or Clone it");
}

absl::StatusOr<Hold> Session::BeginHold() {
  TB_RETURN_IF_ERROR(CheckNotInherited());
  const std::lock_guard lock(mutex_);
  if (pending_.size() == wire::kMaxPendingCalls) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "this client has %d calls under way, which is the limit", wire::kMaxPendingCalls));
  }
  if (releases_.size() + hold_count_ >= releases_.capacity()) {
    releases_.reserve(2 * (releases_.size() + hold_count_ + 1));
  }
  pending_.insert(next_hold_);
  ++hold_count_;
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
    --hold_count_;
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
  PrepareToThrow();
  link_.Listen();
  rpc_.Close();
  const std::lock_guard lock(mutex_);
  work_.notify_one();
  released_.notify_all();
}

void Session::Work() {
  pthread_setname_np(pthread_self(), "tb-worker");
  PrepareToThrow();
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
  released_.notify_all();
  return sent;
}

bool Session::SyncSeats(std::unique_lock<std::mutex>& lock) {
  bool all_synced = true;
  for (std::set<uint64_t> stale = std::exchange(stale_seats_, {}); !stale.empty();) {
    auto hold = stale.extract(stale.begin());  // So that putting it back allocates nothing.
    const auto found = watchers_.find(hold.value());
    std::shared_ptr<StreamWatcher> watcher =
        found == watchers_.end() ? nullptr : found->second.lock();
    if (watcher == nullptr) continue;
    lock.unlock();
    const bool synced = CatchOutOfMemory([&] { return watcher->SyncSeats(*this); }).ok();
    watcher.reset();
    lock.lock();
    if (!synced) stale_seats_.insert(std::move(hold));
    all_synced &= synced;
  }
  return all_synced;
}

void Session::TellOrphans(std::unique_lock<std::mutex>& lock) {
  for (auto next = watchers_.begin(); next != watchers_.end();) {
    const auto [hold, weak] = *next;
    lock.unlock();
    if (const std::shared_ptr<StreamWatcher> watcher = weak.lock()) watcher->Orphaned();
    lock.lock();
    next = watchers_.upper_bound(hold);
  }
}

}  // namespace tensorbroker::internal
