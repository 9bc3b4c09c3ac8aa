#include "client/src/stream/upstreams.h"

#include <algorithm>

#include "client/src/stream/subscriber_control.h"
#include "shm/format.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

namespace {

using Outcome = UpstreamClaim::Outcome;

constexpr absl::Duration kBetweenIdleChecks = absl::Seconds(2);
// A stream may be upstream by paths of several lengths.
constexpr size_t kMaxSeatsUpstream = 4 * kMaxUpstreams;

}  // namespace

bool Upstreams::Admits(const Key& key) const {
  return upstreams_.size() < kMaxSeatsUpstream || upstreams_.contains(key);
}

bool Upstreams::HasRoomFor(const CarriedBuffer& buffer) {
  const std::lock_guard lock(mutex_);
  return Admits({buffer.frame.stream, buffer.hops});
}

UpstreamClaim Upstreams::Claim(const CarriedBuffer& buffer) {
  const Key key(buffer.frame.stream, buffer.hops);
  const std::lock_guard lock(mutex_);
  if (!Admits(key)) {
    return {.outcome = Outcome::kRefused,
            .why = absl::ResourceExhaustedError(
                Sprintf("it has %d seats upstream, which is the limit", kMaxSeatsUpstream))};
  }
  Upstream& upstream = upstreams_[key];
  upstream.idle_for = absl::ZeroDuration();
  if (upstream.seat == nullptr) {
    if (upstream.refusal_stands_until.passed()) upstream.refusal = absl::OkStatus();
    if (upstream.refusal.ok()) return {.outcome = Outcome::kUnseated};
    return {.outcome = absl::IsNotFound(upstream.refusal) ? Outcome::kGone : Outcome::kRefused,
            .why = upstream.refusal};
  }
  std::erase_if(upstream.held, [](const auto& each) { return each.second.expired(); });
  for (const auto& [sequence, held] : upstream.held) {
    if (sequence != buffer.frame.sequence) continue;
    if (std::shared_ptr<const Frame> frame = held.lock())
      return {.outcome = Outcome::kTaken, .frame = std::move(frame)};
  }
  UpstreamClaim claim = upstream.seat->data_path().TakeForwarded(buffer);
  if (claim.frame != nullptr) upstream.held.emplace_back(buffer.frame.sequence, claim.frame);
  return claim;
}

absl::Status Upstreams::MakeSeats(Join join) {
  std::unique_lock lock(mutex_);
  std::vector<Key> wanted;
  for (const auto& [key, upstream] : upstreams_) {
    if (upstream.seat == nullptr && upstream.refusal.ok()) wanted.push_back(key);
  }
  if (!upstreams_.empty()) next_look_ = std::min(next_look_, Deadline::After(kBetweenIdleChecks));
  absl::Status outcome;
  for (const Key& key : wanted) {
    lock.unlock();
    const absl::StatusOr<std::shared_ptr<SubscriberControl>> seat = join(key.first, key.second);
    lock.lock();
    const auto found = upstreams_.find(key);
    if (found == upstreams_.end()) continue;
    if (seat.ok()) {
      found->second.seat = *seat;
    } else if (IsUnanswered(seat.status()) || absl::IsAborted(seat.status())) {
      outcome.Update(seat.status());
    } else {
      found->second.refusal = seat.status();
      found->second.refusal_stands_until = Deadline::After(absl::Seconds(1));
    }
  }
  return outcome;
}

Deadline Upstreams::DropIdle(bool orphaned) {
  std::vector<std::shared_ptr<SubscriberControl>> dropped;  // They go after the lock.
  const std::lock_guard lock(mutex_);
  if (orphaned || !next_look_.passed()) return next_look_;
  dropped.reserve(upstreams_.size());
  for (auto next = upstreams_.begin(); next != upstreams_.end();) {
    Upstream& upstream = next->second;
    std::erase_if(upstream.held, [](const auto& each) { return each.second.expired(); });
    const absl::Duration idle_for =
        std::exchange(upstream.idle_for, upstream.idle_for + kBetweenIdleChecks);
    // A seat keeps its stream's whole pool, so one whose publisher has gone goes soon.
    const bool unwanted = idle_for > absl::ZeroDuration() && upstream.held.empty() &&
                          (idle_for >= kUpstreamIdleTime || upstream.seat == nullptr ||
                           upstream.seat->data_path().Inspect().publisher == 0);
    if (unwanted) dropped.push_back(std::move(upstream.seat));
    next = unwanted ? upstreams_.erase(next) : std::next(next);
  }
  return next_look_ = upstreams_.empty() ? Deadline::Never() : Deadline::After(kBetweenIdleChecks);
}

void Upstreams::Clear() {
  std::map<Key, Upstream> dropped;
  const std::lock_guard lock(mutex_);
  upstreams_.swap(dropped);
}

}  // namespace tensorbroker::internal
