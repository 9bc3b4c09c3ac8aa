#include "client/src/stream/subscription.h"

#include <utility>

namespace tensorbroker::internal {

void Arm(SubscriberCore& core) {
  const StreamMonitor& monitor = core.state().monitor();
  monitor.reader.Arm([&monitor] { return monitor.HasNews(); });
}

Subscription::Subscription(std::shared_ptr<SubscriberCore> core)
    : receivers_seat_(core), seats_{core}, present_(&seats_.front()), core_(std::move(core)) {}

std::shared_ptr<SubscriberCore> Subscription::MoveOn() {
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
  state.DropPools();  // receivers_seat_ may keep the rest.
  return core_;
}

absl::StatusOr<Frame> Subscription::ReceiveAny(absl::Duration timeout) {
  if (const void* none = nullptr; receiver_ == none)
    receiver_.compare_exchange_strong(none, ThreadPointer());
  std::shared_ptr<SubscriberCore> own;
  std::shared_ptr<SubscriberCore>& seat = receiver_ == ThreadPointer() ? receivers_seat_ : own;
  if (seat == nullptr || seat->state().monitor().replaced()) seat = Seat();

  ReceiveWait wait(timeout);
  absl::StatusOr<Frame> frame = seat->state().Receive(wait);
  if (frame.ok()) return frame;
  if (seat->state().monitor().replaced() && absl::IsDeadlineExceeded(frame.status()) &&
      Seat() != seat) {
    return ReceiveAny(wait.remaining());
  }
  if (fd_in_use_.load(std::memory_order_relaxed)) Arm(*seat);
  return frame;
}

int Subscription::fd() {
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
  const std::lock_guard lock(mutex_);
  SubscriberStats stats = core_->state().stats();
  stats.delivered += earlier_.delivered;
  stats.dropped += earlier_.dropped;
  return stats;
}

}  // namespace tensorbroker::internal
