#include "client/src/stream/ready_signal.h"

#include <sys/eventfd.h>

#include <utility>

namespace tensorbroker::internal {

void ReadySignal::Raise() const { eventfd_write(fd(), 1); }

void ReadySignal::Clear() const {
  eventfd_t count = 0;
  eventfd_read(fd(), &count);
}

void ReadySignal::RaiseAt(std::shared_ptr<const stream::SeatLink> link, uint64_t cursor) {
  const std::lock_guard lock(mutex_);
  link_ = std::move(link);
  cursor_ = cursor;
  asked_.Notify();
  if (relay_.started()) return;
  absl::StatusOr<Thread> relay = Thread::Start("tb-lossless", [this] { Relay(); });
  if (!relay.ok()) return Raise();
  relay_ = *std::move(relay);
}

void ReadySignal::Relay() {
  const InterruptScope scope(&stop_);
  std::unique_lock lock(mutex_);
  while (asked_.WaitUntil(lock, Deadline::Never(), [this] { return link_ != nullptr; }).ok() &&
         !stop_.interrupted()) {
    const auto link = link_;
    const uint64_t cursor = cursor_;
    if (link->gone || link->seat.Cursor() >= cursor) {
      link_.reset();
      Raise();
      continue;
    }
    lock.unlock();
    link->AwaitCursor(cursor, Deadline::Never());
    lock.lock();
  }
}

}  // namespace tensorbroker::internal
