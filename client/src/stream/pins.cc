#include "client/src/stream/pins.h"

#include <algorithm>
#include <utility>

#include "client/src/stream/publisher_data_path.h"
#include "client/src/stream/subscriber_control.h"
#include "shm/format.h"

namespace tensorbroker::internal {

namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
constexpr absl::Duration kLongestPause = absl::Seconds(1);

}  // namespace

Pins::Pin::Pin(uint64_t in_frame, StorageRef frame)
    : sequence(in_frame), frame_(std::move(frame)), shared_(this->frame().shared_claim.lock()) {
  ++end().pinned;
}

Pins::Pin& Pins::Pin::operator=(Pin&& other) noexcept {
  std::swap(sequence, other.sequence);
  std::swap(frame_, other.frame_);
  std::swap(shared_, other.shared_);
  return *this;
}

Pins::Pin::~Pin() {
  if (frame_) --end().pinned;
}

const FrameStorage& Pins::Pin::frame() const { return *frame_.get<FrameStorage>(); }
SubscriberDataPath& Pins::Pin::end() const { return frame().owner().data_path(); }

absl::Status Pins::Admit(const Frames& frames) {
  const Deadline until = Deadline::After(kUpstreamIdleTime);
  const std::lock_guard lock(mutex_);
  for (const StorageRef& frame : frames) {
    const uint64_t id = frame->facts()->id.stream;
    if (!upstreams_.contains(id)) {
      std::erase_if(upstreams_, [](const auto& each) { return each.second.passed(); });
      if (upstreams_.size() == kMaxUpstreams) {
        return absl::ResourceExhaustedError(
            Sprintf("this stream has forwarded the frames of %d others in the last %s, which is "
                    "the limit; use several",
                    kMaxUpstreams, absl::FormatDuration(kUpstreamIdleTime)));
      }
    }
    upstreams_.insert_or_assign(id, until);
  }
  pins_.reserve(pins_.size() + frames.size());
  return absl::OkStatus();
}

void Pins::Add(uint64_t sequence, Frames frames) {
  {
    const std::lock_guard lock(mutex_);
    for (const StorageRef& frame : frames) pins_.emplace_back(sequence, frame);
    count_ = pins_.size();
  }
  Sweep();
  // A driver has no buffer to spare, so only its newest frames stay.
  for (const StorageRef& each : frames) {
    const FrameStorage& frame = *each.get<FrameStorage>();
    if (!frame.block().imported()) continue;
    const SubscriberDataPath& end = frame.owner().data_path();
    const auto of_end = [&](const StorageRef& other) {
      return &other.get<FrameStorage>()->owner() == &frame.owner();
    };
    const auto most = static_cast<size_t>(std::ranges::count_if(frames, of_end));
    while (CountOf(end) > most && Yield(end)) {
    }
  }
}

size_t Pins::CountOf(const SubscriberDataPath& end) const {
  absl::InlinedVector<const FrameStorage*, 8> frames;
  const std::lock_guard lock(mutex_);
  for (const Pin& pin : pins_) {
    if (&pin.end() == &end && std::ranges::count(frames, &pin.frame()) == 0)
      frames.push_back(&pin.frame());
  }
  return frames.size();
}

void Pins::Sweep() {
  if (empty()) return;
  const uint64_t tail = data_path_.TrimWindow(/*keep_newest=*/true).tail();
  ReleaseIf([tail](uint64_t sequence) { return sequence < tail; });
  const std::lock_guard lock(mutex_);
  if (next_tick_ == Deadline::Never()) PlanTick(kFirstPause);
}

bool Pins::NewestIsADrivers() const {
  return std::ranges::any_of(pins_, [this](const Pin& pin) {
    return pin.sequence == pins_.back().sequence && pin.frame().block().imported();
  });
}

void Pins::PlanTick(absl::Duration pause) {
  const uint64_t head = data_path_.board().window().head;
  const bool settled = pins_.empty() || (pins_.front().sequence == head && !NewestIsADrivers());
  next_tick_ = settled ? Deadline::Never() : Deadline::After(pause);
  pause_ = pause;
  head_at_tick_ = head;
  hold_.TickBy(next_tick_);
}

void Pins::Tick() {
  std::unique_lock lock(mutex_);
  if (!next_tick_.passed()) return hold_.TickBy(next_tick_);
  // A publisher that is busy sweeps as it publishes, and keeps the bias of its lock.
  const bool idle = data_path_.board().window().head == head_at_tick_;
  if (idle) {
    const bool keep_newest = !NewestIsADrivers();
    lock.unlock();
    const uint64_t tail = data_path_.TrimWindow(keep_newest).tail();
    ReleaseIf([tail](uint64_t sequence) { return sequence < tail; });
    lock.lock();
  }
  PlanTick(idle ? std::min(2 * pause_, kLongestPause) : kFirstPause);
}

bool Pins::Yield(const SubscriberDataPath& end) {
  uint64_t oldest = UINT64_MAX;
  {
    const std::lock_guard lock(mutex_);
    for (const Pin& pin : pins_) {
      if (&pin.end() == &end) oldest = std::min(oldest, pin.sequence);
    }
  }
  if (oldest == UINT64_MAX || !data_path_.YieldThrough(oldest)) return false;
  ReleaseIf([oldest](uint64_t sequence) { return sequence <= oldest; });
  return true;
}

void Pins::ReleaseIf(absl::FunctionRef<bool(uint64_t)> which) {
  absl::InlinedVector<Pin, 8> released;  // They go after the lock.
  const std::lock_guard lock(mutex_);
  released.reserve(pins_.size());
  auto kept = pins_.begin();
  for (Pin& pin : pins_) {
    if (which(pin.sequence)) {
      released.push_back(std::move(pin));
    } else {
      *kept++ = std::move(pin);
    }
  }
  pins_.erase(kept, pins_.end());
  count_ = pins_.size();
}

void Forwarders::Add(const std::shared_ptr<Pins>& pins) {
  const auto is_it = [&pins](const std::weak_ptr<Pins>& each) {
    return !each.owner_before(pins) && !pins.owner_before(each);
  };
  const std::lock_guard lock(mutex_);
  if (std::ranges::any_of(all_, is_it)) return;
  std::erase_if(all_, [](const std::weak_ptr<Pins>& each) { return each.expired(); });
  all_.push_back(pins);
  any_ = true;
}

absl::InlinedVector<std::shared_ptr<Pins>, 2> Forwarders::Living() const {
  absl::InlinedVector<std::shared_ptr<Pins>, 2> living;
  if (!any_.load(std::memory_order_relaxed)) return living;
  const std::lock_guard lock(mutex_);
  living.reserve(all_.size());
  for (const std::weak_ptr<Pins>& each : all_) {
    if (std::shared_ptr<Pins> pins = each.lock()) living.push_back(std::move(pins));
  }
  return living;
}

void Forwarders::Sweep() const {
  for (const std::shared_ptr<Pins>& pins : Living()) pins->Sweep();
}

bool Forwarders::Yield(const SubscriberDataPath& end) const {
  return std::ranges::any_of(
      Living(), [&end](const std::shared_ptr<Pins>& pins) { return pins->Yield(end); });
}

}  // namespace tensorbroker::internal
