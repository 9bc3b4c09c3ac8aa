// What the sink does with caps and buffers: it makes frames of them, and publishes those.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_SENDER_H_
#define TENSORBROKER_CLIENT_GSTREAMER_SENDER_H_

#include <gst/base/gstbasesink.h>

#include <atomic>
#include <memory>

#include "client/gstreamer/element.h"
#include "client/gstreamer/note.h"
#include "client/gstreamer/outlet.h"

namespace tensorbroker::gst {

// A sink from its start to its stop. Only the streaming thread calls it.
class Sender {
 public:
  Sender(GstBaseSink* sink, const std::atomic<bool>& unlocked, Client client);
  ~Sender();

  absl::Status SetCaps(GstCaps* caps);

  bool ProposeAllocation(GstQuery* query);

  GstFlowReturn Render(GstBuffer* buffer);

  // A flush is always followed by a segment.
  void StartSegment();

  // Makes every frame due this much later, on top of the application's own ts-offset.
  void SetDelay(GstClockTimeDiff delay);

  absl::Status End();

 private:
  template <typename Call>
  GstFlowReturn Persist(Call call);
  GstFlowReturn AwaitSubscribers(GstBuffer* first);
  void MakeUpForWait(GstBuffer* first);
  absl::StatusOr<Ref<GstBuffer>> InLoan(GstBuffer* buffer);
  absl::StatusOr<Ref<GstBuffer>> CopyToLoan(GstBuffer* buffer);
  const char* PrepareInPlace(GstBuffer* buffer);
  Note NoteFor(GstBuffer* buffer);
  GstClockTime DueTime(GstBuffer* buffer) const;
  int64_t CaptureTime(GstBuffer* buffer) const;

  GstBaseSink* const sink_;
  GstElement* const element_;
  const std::atomic<bool>& unlocked_;
  const std::shared_ptr<Outlet> outlet_;
  CopyPolicy copies_;
  size_t awaited_subscribers_;

  Ref<GstCaps> caps_;
  GstVideoInfo plain_info_ = {};  // With GStreamer's default strides.
  Layout plain_layout_;
  GstVideoInfo placed_info_ = {};  // As in the last buffer that came from the pool.
  Layout placed_layout_;

  int64_t timeline_ = 0;
  GstClockTime base_time_ = 0;
  GstClockTimeDiff delay_ = 0;
};

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_SENDER_H_
