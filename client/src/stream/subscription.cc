#include "client/src/stream/subscription.h"

#include <utility>

namespace tensorbroker::internal {

void Arm(SubscriberCore& core) {
  const StreamMonitor& monitor = core.state().monitor();
  monitor.reader.Arm([&monitor] { return monitor.HasNews(); });
}

Subscription::Subscription(std::shared_ptr<SubscriberCore> core)
    : seats_{core}, present_(&seats_.front()), core_(std::move(core)) {}

std::shared_ptr<SubscriberCore> Subscription::MoveOn() {
  if (creator_.is_ancestor()) return core_;
  std::shared_ptr<SubscriberCore> old;  // It goes after the lock.
  const std::lock_guard lock(mutex_);
  SubscriberState& state = core_->state();
  if (!state.monitor().replaced() || state.reader().HasFrame()) return core_;

  seats_.emplace_front();
  const SubscriberStats stats = state.stats();
  earlier_.delivered += stats.delivered;
  earlier_.dropped += stats.dropped + stats.pending;
  old = std::exchange(core_, core_->Retire());
  seats_.front() = core_;
  present_.store(&seats_.front(), std::memory_order_release);
  if (epoll_) {
    epoll_->Remove(state.reader().doorbell_ear());
    epoll_->Add(core_->state().reader().doorbell_ear())
        .IgnoreError();  // It takes the other's place.
    Arm(*core_);
  }
  return core_;
}

absl::StatusOr<Frame> Subscription::Receive(absl::Duration timeout) {
  if (creator_.is_ancestor()) return InheritedStreamError();
  std::shared_ptr<SubscriberCore> core = Seat();
  SubscriberState& state = core->state();
  std::optional<Deadline> deadline;
  absl::StatusOr<Frame> frame = state.Receive(core, timeout, deadline);
  if (frame.ok()) [[likely]]
    return frame;
  if (state.monitor().replaced() && absl::IsDeadlineExceeded(frame.status()) && Seat() != core) {
    return Receive(deadline ? deadline->remaining() : timeout);
  }
  if (fd_in_use_.load(std::memory_order_relaxed)) Arm(*core);
  return frame;
}

int Subscription::fd() {
  if (creator_.is_ancestor()) return -1;
  const std::lock_guard lock(mutex_);
  if (!epoll_) {
    absl::StatusOr<Epoll> epoll = Epoll::Create();
    if (!epoll.ok() || !epoll->Add(core_->state().reader().doorbell_ear()).ok()) return -1;
    epoll_ = *std::move(epoll);
    fd_in_use_ = true;
    Arm(*core_);
  }
  return epoll_->fd();
}

SubscriberStats Subscription::stats() {
  if (creator_.is_ancestor()) return {};
  const std::lock_guard lock(mutex_);
  SubscriberStats stats = core_->state().stats();
  stats.delivered += earlier_.delivered;
  stats.dropped += earlier_.dropped;
  return stats;
}

}  // namespace tensorbroker::internal
