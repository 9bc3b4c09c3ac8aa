#include "tensorbroker/subscriber.h"

#include <poll.h>

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "client/src/guard.h"
#include "client/src/stream/batch.h"
#include "client/src/stream/subscriber_control.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/stream/window.h"

namespace tensorbroker {
namespace {

constexpr size_t kMaxWaitAny = 1024;
constexpr int kMostTries = 8;

// Not inlined, so that the fast path needs no stack frame for it.
[[gnu::noinline]] absl::StatusOr<Frame> GuardedReceive(internal::SubscriberControl& control,
                                                       absl::Duration timeout) {
  return internal::Guard(
      control, [&] { return control.data_path().ReceiveSlow(internal::ReceiveWait(timeout)); });
}

}  // namespace

absl::StatusOr<Frame> Subscriber::Receive(absl::Duration timeout) {
  internal::SubscriberControl& control = *control_;
  if (Frame frame = control.data_path().TryReceive()) [[likely]]
    return frame;
  return GuardedReceive(control, timeout);
}

absl::StatusOr<std::vector<Frame>> Subscriber::ReceiveBatch(size_t most, absl::Duration wait,
                                                            absl::Duration timeout) {
  return internal::Guard(*control_, [&]() -> absl::StatusOr<std::vector<Frame>> {
    std::vector<Frame> frames;
    absl::Status ended = internal::GatherBatch(
        most, wait, timeout, [this](absl::Duration within) { return Receive(within); },
        internal::AppendTo(frames));
    if (frames.empty()) return ended;
    if (internal::OutlastsBatch(ended)) control_->data_path().Defer(ended);
    return frames;
  });
}

absl::StatusOr<Frame> Subscriber::Take(uint64_t sequence) {
  return internal::Guard(*control_, [&] { return control_->data_path().Take(sequence); });
}

absl::StatusOr<Frame> Subscriber::Take(FrameId id) {
  return internal::Guard(*control_, [&]() -> absl::StatusOr<Frame> {
    const uint64_t own = control_->data_path().LookBack()->stream_id;
    if (id.stream == own) return control_->data_path().Take(id.sequence);
    return absl::InvalidArgumentError(
        Sprintf("that frame is of the stream whose id is %d, and the id of stream %s is %d",
                id.stream, control_->quoted_name(), own));
  });
}

absl::StatusOr<Frame> Subscriber::TakeNearest(int64_t timestamp_ns, absl::Duration tolerance) {
  return internal::Guard(*control_, [&]() -> absl::StatusOr<Frame> {
    // The window's oldest frame may leave it before it is claimed.
    for (int tries = 0; tries < kMostTries; ++tries) {
      const std::optional<stream::Stamp> nearest =
          stream::Nearest(control_->data_path().LookBack()->reader, timestamp_ns);
      if (!nearest || absl::AbsDuration(absl::Nanoseconds(nearest->timestamp_ns) -
                                        absl::Nanoseconds(timestamp_ns)) > tolerance)
        break;
      absl::StatusOr<Frame> frame = control_->data_path().Take(nearest->sequence);
      if (!absl::IsNotFound(frame.status())) return frame;
    }
    const Window held = window();
    if (held.newest == 0)
      return absl::NotFoundError(Sprintf("stream %s has no frame", control_->quoted_name()));
    return absl::NotFoundError(
        Sprintf("no frame of stream %s is within %s of %d ns; its window has %d to %d ns, and a "
                "backlog would make that longer",
                control_->quoted_name(), absl::FormatDuration(tolerance), timestamp_ns,
                held.oldest_timestamp_ns, held.newest_timestamp_ns));
  });
}

Window Subscriber::window() const {
  return internal::GuardOr({}, *control_, [&]() -> Window {
    const auto ends = stream::EndsOfWindow(control_->data_path().LookBack()->reader);
    if (!ends) return {};
    const auto& [oldest, newest] = *ends;
    return {oldest.sequence, newest.sequence, oldest.timestamp_ns, newest.timestamp_ns};
  });
}

int Subscriber::fd() {
  return internal::GuardOr(-1, *control_, [&] { return control_->data_path().fd(); });
}

Layout Subscriber::layout() const {
  return internal::GuardOr({}, *control_, [&] { return control_->data_path().layout(); });
}

SubscriberStats Subscriber::stats() const {
  return internal::GuardOr({}, *control_, [&] { return control_->data_path().stats(); });
}

uint64_t Subscriber::stream_id() const {
  return internal::GuardOr(0, *control_, [&] { return control_->data_path().source()->stream_id; });
}

bool Subscriber::orphaned() const {
  return internal::GuardOr(false, *control_, [&] { return control_->orphaned(); });
}

absl::StatusOr<size_t> WaitAny(absl::Span<Subscriber* const> subscribers, absl::Duration timeout) {
  return internal::Guard([&]() -> absl::StatusOr<size_t> {
    const size_t count = subscribers.size();
    if (count == 0 || count > kMaxWaitAny || std::ranges::count(subscribers, nullptr) != 0) {
      return absl::InvalidArgumentError(
          Sprintf("WaitAny takes 1 to %d subscribers, none of them null", kMaxWaitAny));
    }
    for (const Subscriber* each : subscribers) TB_RETURN_IF_ERROR(internal::Admit(*each->control_));
    const auto end = [&](size_t index) -> auto& {
      return subscribers[index]->control_->data_path();
    };
    for (const Deadline deadline = Deadline::After(timeout);;) {
      // Of those with news, the one that was chosen longest ago.
      size_t chosen = count;
      for (size_t index = 0; index < count; ++index) {
        if ((chosen == count || end(index).chosen_at < end(chosen).chosen_at) &&
            end(index).HasNews())
          chosen = index;
      }
      if (chosen < count) {
        end(chosen).chosen_at = NowNanos();
        return chosen;
      }
      if (deadline.passed()) return absl::DeadlineExceededError("no stream has a new frame");
      TB_RETURN_IF_ERROR(CheckInterruption());
      absl::InlinedVector<pollfd, 16> doorbells;
      for (size_t index = 0; index < count; ++index)
        doorbells.push_back({end(index).ArmForPoll(), POLLIN, 0});
      InterruptiblePoll(absl::MakeSpan(doorbells), deadline);
    }
  });
}

}  // namespace tensorbroker
