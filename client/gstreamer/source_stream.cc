#include "client/gstreamer/source_stream.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "shm/os/thread.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

constexpr absl::Duration kSubscribeSlice = absl::Milliseconds(250);
constexpr absl::Duration kHoardedTooLong = absl::Milliseconds(100);
constexpr absl::Duration kStarvedTooLong = absl::Seconds(2);

absl::StatusOr<Subscriber> SubscribeWhile(const std::weak_ptr<int>& wanted,
                                          const ConnectOptions& daemon, const std::string& name,
                                          const SubscribeOptions& options) {
  TB_ASSIGN_OR_RETURN(const Client client, Client::Connect(daemon));
  while (!wanted.expired()) {
    absl::StatusOr<Subscriber> subscriber = client.Subscribe(name, options);
    if (!absl::IsNotFound(subscriber.status())) return subscriber;
  }
  return absl::CancelledError();
}

}  // namespace

class SourceStream::FrameSlot final : public Slot {
 public:
  FrameSlot(Frame frame, std::shared_ptr<Releases> releases)
      : frame_(std::move(frame)), releases_(std::move(releases)) {
    const std::lock_guard lock(releases_->mutex);
    ++releases_->held;
  }

  ~FrameSlot() override {
    frame_ = TensorSet();
    const std::lock_guard lock(releases_->mutex);
    --releases_->held;
    releases_->any = true;
    releases_->happened.notify_one();
  }

  TensorSet set() const override { return frame_; }

 private:
  TensorSet frame_;
  const std::shared_ptr<Releases> releases_;
};

SourceStream::SourceStream(GstElement* source)
    : source_(source),
      daemon_(ConnectOptionsOf(source)),
      options_{.delivery = static_cast<Delivery>(Property<gint>(source, "delivery")),
               .max_held = Property<guint>(source, "max-held"),
               .wait = kSubscribeSlice,
               .keep_descriptors = true},
      forward_eos_(Property<gboolean>(source, "forward-eos")) {}

absl::StatusOr<SourceStream::Arrival> SourceStream::Next() {
  for (absl::Duration timeout = absl::ZeroDuration(); !flushing_;) {
    if (name_changed_) FollowName();
    if (!subscriber_) {
      TB_RETURN_IF_ERROR(AwaitSubscription());
      continue;
    }
    absl::StatusOr<Frame> frame = subscriber_->Receive(timeout);
    if (frame.ok()) {
      starved_slices_ = 0;
      return Arrival{*std::move(frame), timeout != absl::ZeroDuration()};
    }
    if (absl::IsResourceExhausted(frame.status())) {
      AwaitRelease();
      timeout = absl::ZeroDuration();
    } else if (IsTransient(frame.status()) ||
               (absl::IsOutOfRange(frame.status()) && !forward_eos_)) {
      timeout = kWaitSlice;
    } else {
      return frame.status();
    }
  }
  return absl::CancelledError("flushing");
}

void SourceStream::FollowName() {
  name_changed_ = false;
  const std::string name = TextProperty(source_, "stream");
  if (std::exchange(name_, name) == name) return;
  subscribing_ = {};
  wanted_.reset();
  subscriber_.reset();
  releases_ = std::make_shared<Releases>();
}

// Waits one slice for the subscription. OK means either that subscriber_ is set, or try again.
absl::Status SourceStream::AwaitSubscription() {
  if (!subscribing_.valid()) {
    wanted_ = std::make_shared<int>();
    const auto task = std::make_shared<std::packaged_task<absl::StatusOr<Subscriber>()>>(
        std::bind_front(SubscribeWhile, std::weak_ptr(wanted_), daemon_, name_, options_));
    auto result = task->get_future();
    TB_ASSIGN_OR_RETURN(Thread thread, Thread::Start("tb-subscribe", [task] { (*task)(); }));
    thread.Detach();
    subscribing_ = std::move(result);
  }
  if (subscribing_.wait_for(absl::ToChronoNanoseconds(kWaitSlice)) != std::future_status::ready) {
    return absl::OkStatus();
  }
  absl::StatusOr<Subscriber> subscriber = subscribing_.get();
  if (IsTransient(subscriber.status())) {
    waiting_.Post(source_, "still waiting: " + std::string(subscriber.status().message()));
    absl::SleepFor(kWaitSlice);
    return absl::OkStatus();
  }
  TB_ASSIGN_OR_RETURN(subscriber_, std::move(subscriber));
  return absl::OkStatus();
}

void SourceStream::AwaitRelease() {
  std::unique_lock lock(releases_->mutex);
  if (releases_->happened.wait_for(lock, absl::ToChronoNanoseconds(kWaitSlice),
                                   [this] { return std::exchange(releases_->any, false); })) {
    return;
  }
  lock.unlock();
  if (++starved_slices_ * kWaitSlice >= kStarvedTooLong) {
    starved_.Post(source_,
                  absl::StrFormat("no frame can be taken while downstream holds %d, which is "
                                  "max-held; raise it if downstream needs more, as encoders may",
                                  options_.max_held));
  }
}

std::shared_ptr<Slot> SourceStream::Hold(Frame frame) const {
  return std::make_shared<FrameSlot>(std::move(frame), releases_);
}

bool SourceStream::DownstreamHoards() {
  if (options_.max_held == 1) return false;
  std::unique_lock lock(releases_->mutex);
  // Once a wait has been in vain, later frames are not held up.
  hoarding_ = !releases_->happened.wait_for(
      lock, absl::ToChronoNanoseconds(hoarding_ ? absl::ZeroDuration() : kHoardedTooLong),
      [this] { return releases_->held + 1 < options_.max_held; });
  return hoarding_;
}

GType DeliveryType() {
  static constexpr GEnumValue kValues[] = {
      {static_cast<gint>(Delivery::kQueue), "In order, dropping what has left the window", "queue"},
      {static_cast<gint>(Delivery::kLatest), "The newest frame", "latest"},
      {static_cast<gint>(Delivery::kLossless), "Every frame; the publisher waits", "lossless"},
      {}};
  static const GType type = g_enum_register_static("GstTensorbrokerDelivery", kValues);
  return type;
}

}  // namespace tensorbroker::gst
