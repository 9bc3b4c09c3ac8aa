#include "tensorbroker/prefix_subscriber.h"

#include <algorithm>

#include "client/src/guard.h"
#include "client/src/patterns/stream_set.h"
#include "client/src/stream/batch.h"

namespace tensorbroker {

using internal::StreamNews;

absl::StatusOr<Frame> PrefixSubscriber::Receive(absl::Duration timeout) {
  return internal::Guard(*set_, [&]() -> absl::StatusOr<Frame> {
    // The clock costs about as much as taking a frame, so it is read only once a wait has begun.
    for (std::optional<Deadline> deadline;;) {
      StreamNews news;
      TB_RETURN_IF_ERROR(set_->Next(deadline ? deadline->remaining() : absl::ZeroDuration(), news,
                                    /*will_wait=*/!deadline && timeout > absl::ZeroDuration()));
      if (news.frame) return *std::move(news.frame);
      TB_RETURN_IF_ERROR(news.error);
      if (news.kind != StreamNews::Kind::kNone) continue;
      if (deadline || timeout <= absl::ZeroDuration()) return set_->timed_out();
      deadline = Deadline::After(timeout);
    }
  });
}

absl::StatusOr<std::vector<Frame>> PrefixSubscriber::ReceiveBatch(size_t most, absl::Duration wait,
                                                                  absl::Duration timeout,
                                                                  Batch which) {
  return internal::Guard(*set_, [&]() -> absl::StatusOr<std::vector<Frame>> {
    const bool newest = which == Batch::kNewestOfEach;
    std::vector<Frame> frames;
    size_t streams = 0;  // Counted only when the batch may have them all.
    const auto add = [&](Frame frame) {
      if (!newest) return internal::AppendTo(frames)(std::move(frame));
      const auto earlier = std::ranges::find(frames, frame.stream_name(), &Frame::stream_name);
      if (earlier != frames.end()) frames.erase(earlier);
      frames.push_back(std::move(frame));
      if (frames.size() >= streams) streams = set_->names().size();
      return frames.size() >= streams ? most : frames.size();
    };
    absl::Status ended = internal::GatherBatch(
        most, wait, timeout, [this](absl::Duration within) { return Receive(within); }, add);
    if (frames.empty()) return ended;
    if (internal::OutlastsBatch(ended)) set_->Report(ended);
    if (!newest) return frames;
    for (Frame& gathered : std::exchange(frames, {})) {
      std::optional<Frame> frame = std::move(gathered);
      set_->CatchUp(frame);
      if (frame) frames.push_back(*std::move(frame));
    }
    if (frames.empty()) return set_->timed_out();
    return frames;
  });
}

absl::StatusOr<StreamEvent> PrefixSubscriber::ReceiveEvent(absl::Duration timeout) {
  return internal::Guard(*set_, [&]() -> absl::StatusOr<StreamEvent> {
    StreamNews news;
    TB_RETURN_IF_ERROR(set_->Next(timeout, news));
    TB_RETURN_IF_ERROR(news.error);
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
