// A source's subscriber. It outlasts publishers and daemons, and follows the `stream` property.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_SOURCE_STREAM_H_
#define TENSORBROKER_CLIENT_GSTREAMER_SOURCE_STREAM_H_

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/gstreamer/element.h"
#include "client/gstreamer/memory.h"
#include "tensorbroker/client.h"

namespace tensorbroker::gst {

// One thread calls Next. Any may call SetFlushing and NameChanged, and drop frames.
class SourceStream {
 public:
  struct Arrival {
    Frame frame;
    bool awaited;  // It was not there yet when Next was called.
  };

  // It reads the properties of `source`, and warns through it.
  explicit SourceStream(GstElement* source);

  // Waits for a daemon, the stream, a publisher and a frame, for as long as it takes. CANCELLED
  // while flushing; OUT_OF_RANGE at the end of the stream.
  absl::StatusOr<Arrival> Next();
  uint64_t pending() const { return subscriber_->stats().pending; }

  // Keeps `frame`, and wakes Next when it goes.
  std::shared_ptr<Slot> Hold(Frame frame) const;

  // Whether downstream holds max-held frames less the one just taken, and releases none within a
  // short wait. It may be waiting for more input, as encoders and filesink do. The new frame must
  // then be copied, or the source could take no other and both would wait for ever.
  bool DownstreamHoards();

  void SetFlushing(bool flushing);
  void NameChanged();

 private:
  struct Releases {
    std::mutex mutex;
    std::condition_variable happened;
    bool any = false;  // Since the last wait.
    guint held = 0;
  };
  class FrameSlot;

  void Interrupt();
  void FollowName();
  absl::Status AwaitSubscription();
  bool AwaitRelease();

  GstElement* const source_;
  const ConnectOptions daemon_;
  const SubscribeOptions options_;
  const bool forward_eos_;
  std::atomic<bool> flushing_ = false;
  std::atomic<bool> name_changed_ = true;

  std::string name_;
  Interrupter interrupter_;  // Ends a wait when one of those two flags is set.
  std::optional<Subscriber> subscriber_;
  std::mutex releases_mutex_;  // Guards the pointer against Interrupt.
  std::shared_ptr<Releases> releases_ = std::make_shared<Releases>();

  bool hoarding_ = false;
  OneWarning waiting_;
  OneWarning starved_;
};

// The type of the source's `delivery` property.
GType DeliveryType();

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_SOURCE_STREAM_H_
