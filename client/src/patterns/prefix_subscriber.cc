#include "tensorbroker/prefix_subscriber.h"

#include "client/src/guard.h"
#include "client/src/patterns/stream_set.h"

namespace tensorbroker {

using internal::StreamNews;

namespace {

absl::Status ErrorOf(const StreamNews& news) {
  if (news.kind != StreamNews::Kind::kRefused) return news.error;
  return absl::UnavailableError(news.error.message());
}

}  // namespace

absl::StatusOr<Frame> PrefixSubscriber::Receive(absl::Duration timeout) {
  return internal::Guard(*set_, [&]() -> absl::StatusOr<Frame> {
    // The clock costs about as much as taking a frame, so it is read only once a wait has begun.
    for (std::optional<Deadline> deadline;;) {
      StreamNews news;
      TB_RETURN_IF_ERROR(set_->Next(deadline ? deadline->remaining() : absl::ZeroDuration(), news,
                                    /*will_wait=*/!deadline && timeout > absl::ZeroDuration()));
      if (news.frame) return *std::move(news.frame);
      TB_RETURN_IF_ERROR(ErrorOf(news));
      if (news.kind != StreamNews::Kind::kNone) continue;
      if (deadline || timeout <= absl::ZeroDuration()) return set_->timed_out();
      deadline = Deadline::After(timeout);
    }
  });
}

absl::StatusOr<StreamEvent> PrefixSubscriber::ReceiveEvent(absl::Duration timeout) {
  return internal::Guard(*set_, [&]() -> absl::StatusOr<StreamEvent> {
    StreamNews news;
    TB_RETURN_IF_ERROR(set_->Next(timeout, news));
    TB_RETURN_IF_ERROR(ErrorOf(news));
    if (news.kind == StreamNews::Kind::kNone) return set_->timed_out();
    if (news.frame)
      return StreamEvent{StreamEvent::Kind::kFrame, std::string(news.frame->stream_name()),
                         std::move(news.frame)};
    const bool arrived = news.kind == StreamNews::Kind::kArrived;
    return StreamEvent{arrived ? StreamEvent::Kind::kArrived : StreamEvent::Kind::kDeparted,
                       std::move(news.name), std::nullopt};
  });
}

std::vector<std::string> PrefixSubscriber::streams() const {
  return internal::GuardOr({}, *set_, [&] { return set_->names(); });
}
int PrefixSubscriber::fd() {
  return internal::GuardOr(-1, *set_, [&] { return set_->fd(); });
}
SubscriberStats PrefixSubscriber::stats() const {
  return internal::GuardOr({}, *set_, [&] { return set_->stats(); });
}

}  // namespace tensorbroker
