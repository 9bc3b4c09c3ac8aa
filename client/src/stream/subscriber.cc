#include "tensorbroker/subscriber.h"

#include <poll.h>

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "client/src/guard.h"
#include "client/src/stream/subscription.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/stream/window.h"

namespace tensorbroker {
namespace {

using internal::SubscriberCore;

constexpr size_t kMaxWaitAny = 1024;
constexpr int kMostTries = 8;

// Not inlined, so that the lean way needs no stack frame for it.
[[gnu::noinline]] absl::StatusOr<Frame> GuardedReceive(internal::Subscription& subscription,
                                                       absl::Duration timeout) {
  return internal::Guard(subscription, [&] { return subscription.ReceiveAny(timeout); });
}

}  // namespace

absl::StatusOr<Frame> Subscriber::Receive(absl::Duration timeout) {
  internal::Subscription& subscription = *subscription_;
  return subscription.ReceiveOr([&] { return GuardedReceive(subscription, timeout); });
}

absl::StatusOr<Frame> Subscriber::Take(uint64_t sequence) {
  return internal::Guard(*subscription_,
                         [&] { return subscription_->Seat()->state().Take(sequence); });
}

absl::StatusOr<Frame> Subscriber::Take(FrameId id) {
  return internal::Guard(*subscription_, [&]() -> absl::StatusOr<Frame> {
    const std::shared_ptr<SubscriberCore> core = subscription_->Seat();
    if (id.stream == core->state().stream_id()) return core->state().Take(id.sequence);
    return absl::InvalidArgumentError(
        Sprintf("that frame is of the stream whose id is %d, and the id of stream %s is %d",
                id.stream, core->state().name(), core->state().stream_id()));
  });
}

absl::StatusOr<Frame> Subscriber::TakeNearest(int64_t timestamp_ns, absl::Duration tolerance) {
  return internal::Guard(*subscription_, [&]() -> absl::StatusOr<Frame> {
    const std::shared_ptr<SubscriberCore> core = subscription_->Seat();
    // The window's oldest frame may leave it before it is claimed.
    for (int tries = 0; tries < kMostTries; ++tries) {
      const std::optional<stream::Stamp> nearest =
          stream::Nearest(core->state().reader(), timestamp_ns);
      if (!nearest || absl::AbsDuration(absl::Nanoseconds(nearest->timestamp_ns) -
                                        absl::Nanoseconds(timestamp_ns)) > tolerance)
        break;
      absl::StatusOr<Frame> frame = core->state().Take(nearest->sequence);
      if (!absl::IsNotFound(frame.status())) return frame;
    }
    const Window held = window();
    if (held.newest == 0)
      return absl::NotFoundError(Sprintf("stream %s has no frame", core->state().name()));
    return absl::NotFoundError(
        Sprintf("no frame of stream %s is within %s of %d ns; its window has %d to %d ns",
                core->state().name(), absl::FormatDuration(tolerance), timestamp_ns,
                held.oldest_timestamp_ns, held.newest_timestamp_ns));
  });
}

Window Subscriber::window() const {
  return internal::GuardOr({}, *subscription_, [&]() -> Window {
    const std::shared_ptr<SubscriberCore> core = subscription_->Seat();
    const auto ends = stream::EndsOfWindow(core->state().reader());
    if (!ends) return {};
    const auto& [oldest, newest] = *ends;
    return {oldest.sequence, newest.sequence, oldest.timestamp_ns, newest.timestamp_ns};
  });
}

int Subscriber::fd() {
  return internal::GuardOr(-1, *subscription_, [&] { return subscription_->fd(); });
}
Layout Subscriber::layout() const {
  return internal::GuardOr({}, *subscription_,
                           [&] { return subscription_->Seat()->state().layout(); });
}
SubscriberStats Subscriber::stats() const {
  return internal::GuardOr({}, *subscription_, [&] { return subscription_->stats(); });
}
uint64_t Subscriber::stream_id() const {
  return internal::GuardOr(0, *subscription_,
                           [&] { return subscription_->Seat()->state().stream_id(); });
}

bool Subscriber::orphaned() const {
  return internal::GuardOr(false, *subscription_,
                           [&] { return subscription_->Seat()->hold().lost(); });
}

absl::StatusOr<size_t> WaitAny(absl::Span<Subscriber* const> subscribers, absl::Duration timeout) {
  return internal::Guard([&]() -> absl::StatusOr<size_t> {
    const size_t count = subscribers.size();
    if (count == 0 || count > kMaxWaitAny || std::ranges::count(subscribers, nullptr) != 0) {
      return absl::InvalidArgumentError(
          Sprintf("WaitAny takes 1 to %d subscribers, none of them null", kMaxWaitAny));
    }
    for (const Subscriber* each : subscribers)
      TB_RETURN_IF_ERROR(internal::Admit(*each->subscription_));
    absl::InlinedVector<std::shared_ptr<SubscriberCore>, 16> seats(count);
    const auto chosen_at = [&](size_t index) -> auto& {
      return subscribers[index]->subscription_->chosen_at;
    };
    for (const Deadline deadline = Deadline::After(timeout);;) {
      // Of those with news, the one that was chosen longest ago.
      size_t chosen = count;
      for (size_t index = 0; index < count; ++index) {
        seats[index] = subscribers[index]->subscription_->Seat();
        internal::SubscriberState& state = seats[index]->state();
        const bool older = chosen == count || chosen_at(index) < chosen_at(chosen);
        if (older && state.monitor().HasNews()) chosen = index;
      }
      if (chosen < count) {
        chosen_at(chosen) = NowNanos();
        return chosen;
      }
      if (deadline.passed()) return absl::DeadlineExceededError("no stream has a new frame");

      absl::InlinedVector<pollfd, 16> doorbells;
      for (const std::shared_ptr<SubscriberCore>& seat : seats) {
        Arm(*seat);
        doorbells.push_back({seat->state().reader().doorbell_ear(), POLLIN, 0});
      }
      const timespec wait = absl::ToTimespec(deadline.remaining());
      ppoll(doorbells.data(), count, &wait, nullptr);
    }
  });
}

}  // namespace tensorbroker
