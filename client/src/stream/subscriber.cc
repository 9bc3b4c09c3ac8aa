#include "tensorbroker/subscriber.h"

#include <poll.h>

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_format.h"
#include "client/src/stream/subscriber_core.h"

namespace tensorbroker {
namespace {

constexpr size_t kMaxWaitAny = 1024;

}  // namespace

absl::StatusOr<Frame> Subscriber::Receive(absl::Duration timeout) {
  return core_->Receive(core_, timeout);
}

absl::StatusOr<Frame> Subscriber::Take(uint64_t sequence) { return core_->Take(core_, sequence); }

int Subscriber::fd() { return core_->fd(); }

Layout Subscriber::layout() const { return core_->layout(); }

SubscriberStats Subscriber::stats() const { return core_->stats(); }

bool Subscriber::orphaned() const { return core_->orphaned(); }

uint64_t Subscriber::stream_id() const { return core_->stream_id(); }

absl::StatusOr<size_t> WaitAny(absl::Span<Subscriber* const> subscribers, absl::Duration timeout) {
  const size_t count = subscribers.size();
  if (count == 0 || count > kMaxWaitAny || std::ranges::count(subscribers, nullptr) != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("WaitAny takes 1 to %d subscribers, none of them null", kMaxWaitAny));
  }
  for (const Subscriber* subscriber : subscribers) {
    if (subscriber->core_->inherited()) return internal::InheritedStreamError();
  }
  const Deadline deadline = Deadline::After(timeout);
  while (true) {
    // Of those with news, the one that was chosen longest ago.
    size_t chosen = count;
    for (size_t index = 0; index < count; ++index) {
      const internal::SubscriberCore& core = *subscribers[index]->core_;
      const bool older = chosen == count || core.chosen_at < subscribers[chosen]->core_->chosen_at;
      if (older && core.HasNews()) chosen = index;
    }
    if (chosen < count) {
      subscribers[chosen]->core_->chosen_at = NowNanos();
      return chosen;
    }
    if (deadline.passed()) return absl::DeadlineExceededError("no stream has a new frame");
    absl::InlinedVector<pollfd, 16> doorbells;
    for (const Subscriber* subscriber : subscribers) {
      subscriber->core_->Arm();
      doorbells.push_back({subscriber->core_->doorbell(), POLLIN, 0});
    }
    const timespec wait = absl::ToTimespec(deadline.remaining());
    ppoll(doorbells.data(), count, &wait, nullptr);
  }
}

}  // namespace tensorbroker
