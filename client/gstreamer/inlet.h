// The subscriber of a source, which outlasts publishers and daemons.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_INLET_H_
#define TENSORBROKER_CLIENT_GSTREAMER_INLET_H_

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "client/gstreamer/memory.h"
#include "client/gstreamer/ref.h"
#include "tensorbroker/client.h"

namespace tensorbroker::gst {

// One thread calls Next. Any may call SetFlushing, and drop frames.
class Inlet {
 public:
  // It reads the properties of `source`, and warns through it.
  Inlet(GstElement* source, Client client);

  // Waits for the stream, a publisher and a frame, for as long as it takes. CANCELLED while
  // flushing; OUT_OF_RANGE at the end of the stream.
  absl::StatusOr<Frame> Next();

  // Keeps `frame`, and wakes Next when it goes.
  std::shared_ptr<Slot> Hold(Frame frame) const;

  // Whether downstream has every frame but the one just taken, and gives none back in a short wait.
  // It may be waiting for more, as encoders and filesink do, so that one must not join them.
  bool DownstreamHoards();

  void SetFlushing(bool flushing);

 private:
  struct Releases {
    std::mutex mutex;
    std::condition_variable happened;
    bool any = false;  // Since the last wait.
    guint held = 0;
  };
  class FrameSlot;

  absl::Status TrySubscribe();
  void AwaitRelease();

  GstElement* const source_;
  const Client client_;
  const bool forward_eos_;
  const guint max_held_;
  const Ref<GstPoll> poll_;
  const std::shared_ptr<Releases> releases_ = std::make_shared<Releases>();
  std::atomic<bool> flushing_ = false;

  std::optional<Subscriber> subscriber_;
  GstPollFD doorbell_ = GST_POLL_FD_INIT;
  bool daemon_lost_ = false;
  int64_t starved_slices_ = 0;
  bool warned_ = false;
  bool hoarding_ = false;
};

// The type of the source's `delivery` property.
GType DeliveryType();

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_INLET_H_
