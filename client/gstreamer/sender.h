// What the sink does with caps and buffers: it makes frames of them, and publishes those.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_SENDER_H_
#define TENSORBROKER_CLIENT_GSTREAMER_SENDER_H_

#include <gst/base/gstbasesink.h>

#include <memory>
#include <optional>

#include "client/gstreamer/buffer_header.h"
#include "client/gstreamer/element.h"
#include "client/gstreamer/importer.h"
#include "client/gstreamer/media_format.h"
#include "client/gstreamer/sink_stream.h"

namespace tensorbroker::gst {

// The state of a sink between its start and its stop. Only the streaming thread calls it.
class Sender {
 public:
  Sender(GstBaseSink* sink, const Interrupter& unlocked, Client client);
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
  void SizeForPackets(bool video);
  template <typename Call>
  GstFlowReturn Retry(Call call);
  GstFlowReturn AwaitSubscribers(GstBuffer* first);
  void MakeUpForWait(GstBuffer* first);
  absl::Status Forward(GstBuffer* buffer, const Frame& frame, const PublishOptions& options);
  using LoanPointer = std::shared_ptr<LoanSlot>;
  absl::StatusOr<LoanPointer> PictureInLoan(GstBuffer* buffer);
  absl::StatusOr<LoanPointer> PacketInLoan(GstBuffer* buffer);
  absl::StatusOr<LoanPointer> InPlace(GstBuffer* buffer,
                                      const absl::StatusOr<Layout>& layout) const;
  absl::StatusOr<LoanPointer> CopyOfPicture(GstBuffer* buffer,
                                            absl::Span<const Tensor> beside = {});
  const absl::StatusOr<Layout>& LayoutOfPicture(GstBuffer* buffer);
  absl::Status CarryMetas(GstBuffer* buffer, LoanSlot& loan);
  BufferHeader HeaderFor(GstBuffer* buffer);
  std::optional<GstClockTimeDiff> DueTime(GstBuffer* buffer) const;
  int64_t CaptureTime(GstBuffer* buffer, BufferHeader& header);

  GstBaseSink* const sink_;
  GstElement* const element_;
  const Interrupter& unlocked_;
  const std::shared_ptr<SinkStream> stream_;
  CopyPolicy copies_;
  Importer importer_;
  size_t awaited_subscribers_;
  const bool carries_metas_;
  OneWarning no_daemon_;

  Ref<GstCaps> caps_;
  MediaFormat format_ = FormatOfBareBytes();
  // Of the last buffer.
  GstVideoInfo placed_info_ = {};
  Extents placed_extents_;
  absl::StatusOr<Layout> placed_layout_;

  std::optional<bool> live_;  // Of upstream, in this segment.
  int64_t last_reference_ = 0;
  int64_t timeline_ = 0;
  GstClockTime base_time_ = 0;
  GstClockTimeDiff delay_ = 0;
};

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_SENDER_H_
