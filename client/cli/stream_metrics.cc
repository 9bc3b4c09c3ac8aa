#include "client/cli/stream_metrics.h"

#include <algorithm>
#include <utility>

#include "client/cli/metric.h"
#include "client/cli/output.h"

namespace tensorbroker::cli {
namespace {

void AddStream(prometheus::Registry& registry, const v1::StreamInfo& stream) {
  const auto gauge = [&](const char* name, const char* help, auto value) {
    AddGauge(registry, name, help, value, {{"stream", stream.name()}});
  };
  gauge("stream_live", "1 while it has a publisher that has not ended it.",
        stream.state() == v1::StreamInfo::LIVE);
  gauge("stream_depth_frames", "The size of its window.", stream.geometry().depth());
  gauge("stream_memory_bytes", "Reserved for its pool.", stream.bytes());
  gauge("stream_resident_bytes", "Of those, what has pages.", stream.resident_bytes());
  gauge("stream_subscribers", "How many it has.", stream.subscribers_size());
  gauge("stream_frames_per_second", "Published since an earlier listing.",
        stream.frames_per_second());
  AddCounter(registry, "stream_published_frames_total", "Frames published.", stream.published(),
             {{"stream", stream.name()}});
  if (stream.has_publisher()) {
    AddGauge(registry, "stream_publisher_info", "The stage that publishes it.", 1,
             {{"stream", stream.name()}, {"stage", stream.publisher().name()}});
  }
}

double AgeOfOldestHeld(const v1::StreamInfo& stream, const v1::SubscriberInfo& subscriber) {
  double oldest = 0;
  for (const v1::FrameInfo& frame : stream.frames()) {
    if (!frame.holders().empty() && std::ranges::count(subscriber.held(), frame.sequence()) != 0)
      oldest = std::max(oldest, frame.age_seconds());
  }
  return oldest;
}

}  // namespace

int StreamMetrics::Gather(const v1::StreamInfo& stream, Stages& stages) const {
  int omitted = 0;
  for (const v1::SubscriberInfo& subscriber : stream.subscribers()) {
    const prometheus::Labels labels = {
        {"stream", stream.name()},
        {"stage", subscriber.process().name()},
        {"delivery", EnumText(v1::Delivery_Name(subscriber.delivery()))}};
    if (stages.size() == kMaxStageSeries && !stages.contains(labels)) {
      ++omitted;
      continue;
    }
    const auto [place, first] = stages.try_emplace(labels);
    Stage& stage = place->second;
    Counts before;
    if (const auto last = last_.find(labels); last != last_.end()) {
      if (first) stage.total = last->second.total;
      const auto seen = last->second.subscribers.find(subscriber.id());
      if (seen != last->second.subscribers.end()) before = seen->second;
    }
    // The counts are read while they change, and one may seem to step back.
    const Counts now = {std::max<uint64_t>(subscriber.delivered(), before.delivered),
                        std::max<uint64_t>(subscriber.dropped(), before.dropped)};
    stage.subscribers[subscriber.id()] = now;
    stage.total.delivered += now.delivered - before.delivered;
    stage.total.dropped += now.dropped - before.dropped;
    stage.pending = std::max<uint64_t>(stage.pending, subscriber.pending());
    stage.held += subscriber.held_size();
    stage.held_age_seconds = std::max(stage.held_age_seconds, AgeOfOldestHeld(stream, subscriber));
    stage.frames_per_second += subscriber.frames_per_second();
  }
  return omitted;
}

int StreamMetrics::AddTo(prometheus::Registry& registry, const v1::ListStreamsResponse& list) {
  int shown = 0;
  int omitted = 0;
  Stages stages;
  for (const v1::StreamInfo& stream : list.streams()) {
    if (++shown > kMaxStreamSeries) {
      ++omitted;
      continue;
    }
    AddStream(registry, stream);
    omitted += Gather(stream, stages);
  }
  for (const auto& [labels, stage] : stages) {
    AddCounter(registry, "subscriber_delivered_frames_total", "Frames received.",
               stage.total.delivered, labels);
    AddCounter(registry, "subscriber_dropped_frames_total",
               "Frames skipped, or that left the window first.", stage.total.dropped, labels);
    AddGauge(registry, "subscriber_frames_per_second", "Received since an earlier listing.",
             stage.frames_per_second, labels);
    AddGauge(registry, "subscriber_lag_frames", "Frames that are waiting for it.", stage.pending,
             labels);
    AddGauge(registry, "subscriber_held_frames", "Frames that it holds.", stage.held, labels);
    AddGauge(registry, "subscriber_held_age_seconds",
             "Of the oldest frame that it holds, by its timestamp.", stage.held_age_seconds,
             labels);
  }
  last_ = std::move(stages);
  return omitted;
}

}  // namespace tensorbroker::cli
