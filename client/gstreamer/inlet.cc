#include "client/gstreamer/inlet.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/gstreamer/element.h"

namespace tensorbroker::gst {
namespace {

constexpr absl::Duration kSubscribeSlice = absl::Milliseconds(250);
constexpr absl::Duration kHoardedTooLong = absl::Milliseconds(100);
constexpr absl::Duration kStarvedTooLong = absl::Seconds(2);

absl::Status NoDescriptor() {
  return absl::ResourceExhaustedError("no descriptor is free; raise ulimit -n");
}

}  // namespace

class Inlet::FrameSlot final : public Slot {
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

Inlet::Inlet(GstElement* source, Client client)
    : source_(source),
      client_(std::move(client)),
      forward_eos_(Property<gboolean>(source, "forward-eos")),
      max_held_(Property<guint>(source, "max-held")),
      poll_(gst_poll_new(/*controllable=*/TRUE)) {}

absl::StatusOr<Frame> Inlet::Next() {
  if (poll_ == nullptr) return NoDescriptor();
  while (!flushing_) {
    if (!subscriber_) {
      if (absl::Status status = TrySubscribe(); !status.ok()) return status;
      continue;
    }
    absl::StatusOr<Frame> frame = subscriber_->Receive(absl::ZeroDuration());
    switch (frame.status().code()) {
      case absl::StatusCode::kOutOfRange:
        if (forward_eos_) return frame;
        [[fallthrough]];
      case absl::StatusCode::kUnavailable:
      case absl::StatusCode::kDeadlineExceeded:
      case absl::StatusCode::kAborted:
        gst_poll_wait(poll_.get(), GST_CLOCK_TIME_NONE);
        break;
      case absl::StatusCode::kResourceExhausted:
        AwaitRelease();
        break;
      default:
        starved_slices_ = 0;
        return frame;
    }
  }
  return absl::CancelledError("flushing");
}

// OK if it is worth trying again, too.
absl::Status Inlet::TrySubscribe() {
  // Subscribe would wait for the daemon for too long to notice a flush.
  if (daemon_lost_ && !DaemonAnswers(ConnectOptionsOf(source_))) {
    absl::SleepFor(kSubscribeSlice);
    return absl::OkStatus();
  }
  absl::StatusOr<Subscriber> subscriber =
      client_.Subscribe(TextProperty(source_, "stream"),
                        {.delivery = static_cast<Delivery>(Property<gint>(source_, "delivery")),
                         .max_held = max_held_,
                         .wait = kSubscribeSlice});
  daemon_lost_ = absl::IsUnavailable(subscriber.status());
  if (daemon_lost_ || absl::IsNotFound(subscriber.status())) return absl::OkStatus();
  if (!subscriber.ok()) return subscriber.status();
  if (subscriber->fd() < 0) return NoDescriptor();
  subscriber_ = *std::move(subscriber);
  doorbell_ = {.fd = subscriber_->fd(), .idx = -1};
  gst_poll_add_fd(poll_.get(), &doorbell_);
  gst_poll_fd_ctl_read(poll_.get(), &doorbell_, TRUE);
  return absl::OkStatus();
}

void Inlet::AwaitRelease() {
  std::unique_lock lock(releases_->mutex);
  if (releases_->happened.wait_for(lock, absl::ToChronoNanoseconds(kWaitSlice),
                                   [this] { return std::exchange(releases_->any, false); })) {
    return;
  }
  lock.unlock();
  if (++starved_slices_ * kWaitSlice >= kStarvedTooLong && !std::exchange(warned_, true)) {
    Warn(source_, absl::StrFormat("no frame can be taken while downstream holds %d, which is "
                                  "max-held; raise it if downstream needs more, as encoders may",
                                  max_held_));
  }
}

std::shared_ptr<Slot> Inlet::Hold(Frame frame) const {
  return std::make_shared<FrameSlot>(std::move(frame), releases_);
}

bool Inlet::DownstreamHoards() {
  if (max_held_ == 1) return false;
  std::unique_lock lock(releases_->mutex);
  // Once a wait has been in vain, later frames are not held up.
  hoarding_ = !releases_->happened.wait_for(
      lock, absl::ToChronoNanoseconds(hoarding_ ? absl::ZeroDuration() : kHoardedTooLong),
      [this] { return releases_->held + 1 < max_held_; });
  return hoarding_;
}

void Inlet::SetFlushing(bool flushing) {
  flushing_ = flushing;
  if (poll_ != nullptr) gst_poll_set_flushing(poll_.get(), flushing);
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
