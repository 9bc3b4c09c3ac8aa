#include "client/cli/slowest_stage.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "client/cli/output.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

constexpr double kLeastShareMissed = 0.1;  // Less may be the rounding of two short samples.

// A lossless subscriber with a full window misses nothing, and sets the whole stream's pace.
bool HoldsUp(const v1::SubscriberInfo& subscriber) {
  return subscriber.delivery() == v1::DELIVERY_LOSSLESS &&
         subscriber.pending() >= subscriber.backlog();
}

// 0 if it keeps up, and else more for a slower one.
double Slowness(const v1::StreamInfo& stream, const v1::SubscriberInfo& subscriber) {
  if (stream.state() != v1::StreamInfo::LIVE || !subscriber.admitted()) return 0;
  if (HoldsUp(subscriber)) return 1 + 1 / (1 + subscriber.frames_per_second());
  if (stream.frames_per_second() == 0 || subscriber.dropped() + subscriber.pending() < 2) return 0;
  const double missed = 1 - subscriber.frames_per_second() / stream.frames_per_second();
  return missed >= kLeastShareMissed ? missed : 0;
}

// Whether it waits for a later stage itself, and so is not the cause.
bool IsHeldUp(const v1::ListStreamsResponse& list, const v1::Process& process) {
  return std::ranges::any_of(list.streams(), [&](const v1::StreamInfo& stream) {
    return stream.has_publisher() && stream.publisher().pid() == process.pid() &&
           std::ranges::any_of(stream.subscribers(), [&](const v1::SubscriberInfo& later) {
             return later.process().pid() != process.pid() && HoldsUp(later);
           });
  });
}

}  // namespace

std::string SlowestStageText(const v1::ListStreamsResponse& list) {
  std::string text = "every stage keeps up";
  double worst = 0;
  for (const v1::StreamInfo& stream : list.streams()) {
    for (const v1::SubscriberInfo& subscriber : stream.subscribers()) {
      const double slowness = Slowness(stream, subscriber);
      if (slowness <= worst || IsHeldUp(list, subscriber.process())) continue;
      worst = slowness;
      text = "slowest stage: " + ProcessText(subscriber.process()) +
             (HoldsUp(subscriber)
                  ? absl::StrFormat(" holds %s to %.1f frames a second", Quote(stream.name()),
                                    subscriber.frames_per_second())
                  : absl::StrFormat(" gets %.1f of the %.1f frames a second of %s",
                                    subscriber.frames_per_second(), stream.frames_per_second(),
                                    Quote(stream.name())));
    }
  }
  return text;
}

}  // namespace tensorbroker::cli
