#include "client/gstreamer/source_stream.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

constexpr absl::Duration kHoardedTooLong = absl::Milliseconds(100);
constexpr absl::Duration kStarvedTooLong = absl::Seconds(2);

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
               .wait = absl::InfiniteDuration(),
               .keep_descriptors = true,
               .backlog = Property<guint>(source, "backlog")},
      forward_eos_(Property<gboolean>(source, "forward-eos")) {}

absl::StatusOr<SourceStream::Arrival> SourceStream::Next() {
  const InterruptScope scope(&interrupter_);
  for (absl::Duration timeout = absl::ZeroDuration();;) {
    if (interrupter_.interrupted()) interrupter_.Reset();
    if (flushing_) return absl::CancelledError("flushing");
    if (name_changed_) FollowName();
    if (!subscriber_) {
      TB_RETURN_IF_ERROR(AwaitSubscription());
      continue;
    }
    absl::StatusOr<Frame> frame = subscriber_->Receive(timeout);
    if (frame.ok()) return Arrival{*std::move(frame), timeout != absl::ZeroDuration()};
    if (absl::IsResourceExhausted(frame.status())) {
      if (!AwaitRelease())
        waiting_.Post(source_, "still waiting: " + std::string(frame.status().message()));
      timeout = absl::ZeroDuration();
    } else if (IsTransient(frame.status()) ||
               (absl::IsOutOfRange(frame.status()) && !forward_eos_)) {
      timeout = absl::InfiniteDuration();
    } else {
      return frame.status();
    }
  }
}

void SourceStream::SetFlushing(bool flushing) {
  flushing_ = flushing;
  if (flushing) Interrupt();
}

void SourceStream::NameChanged() {
  name_changed_ = true;
  Interrupt();
}

void SourceStream::Interrupt() {
  interrupter_.Interrupt();
  const std::lock_guard pointer_lock(releases_mutex_);
  const std::lock_guard lock(releases_->mutex);
  releases_->happened.notify_one();
}

void SourceStream::FollowName() {
  name_changed_ = false;
  const std::string name = TextProperty(source_, "stream");
  if (std::exchange(name_, name) == name) return;
  subscriber_.reset();
  const std::lock_guard lock(releases_mutex_);
  releases_ = std::make_shared<Releases>();
}

// OK means either that subscriber_ is set, or try again.
absl::Status SourceStream::AwaitSubscription() {
  const absl::StatusOr<Client> client = Client::Connect(daemon_);
  absl::StatusOr<Subscriber> subscriber =
      client.ok() ? client->Subscribe(name_, options_) : client.status();
  if (absl::IsCancelled(subscriber.status())) return absl::OkStatus();
  if (IsTransient(subscriber.status())) {
    waiting_.Post(source_, "still waiting: " + std::string(subscriber.status().message()));
    absl::SleepFor(kRetryPause);
    return absl::OkStatus();
  }
  TB_ASSIGN_OR_RETURN(subscriber_, std::move(subscriber));
  return absl::OkStatus();
}

// Gives false if downstream is not the cause, and nothing has changed for long.
bool SourceStream::AwaitRelease() {
  const auto over = [this] {
    return std::exchange(releases_->any, false) || interrupter_.interrupted();
  };
  std::unique_lock lock(releases_->mutex);
  if (releases_->happened.wait_for(lock, absl::ToChronoNanoseconds(kStarvedTooLong), over))
    return true;
  if (releases_->held < options_.max_held) return false;
  lock.unlock();
  starved_.Post(source_,
                absl::StrFormat("no frame can be taken while downstream holds %d, which is "
                                "max-held; raise it if downstream needs more, as encoders may",
                                options_.max_held));
  lock.lock();
  releases_->happened.wait(lock, over);
  return true;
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
