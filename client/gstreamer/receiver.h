// What the source does with frames: it negotiates their caps, and makes buffers of them.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_RECEIVER_H_
#define TENSORBROKER_CLIENT_GSTREAMER_RECEIVER_H_

#include <gst/base/gstbasesrc.h>

#include <atomic>
#include <optional>

#include "client/gstreamer/element.h"
#include "client/gstreamer/latency.h"
#include "client/gstreamer/packet.h"
#include "client/gstreamer/source_stream.h"
#include "client/gstreamer/timeline.h"
#include "client/gstreamer/video.h"

namespace tensorbroker::gst {

// The state of a source between its start and its stop. Only the streaming thread calls it, except
// that any thread may call latency(), and use stream() as SourceStream allows.
class Receiver {
 public:
  explicit Receiver(GstBaseSrc* source);

  SourceStream& stream() { return stream_; }
  GstClockTime latency() const { return latency_; }

  GstFlowReturn Create(GstBuffer** out);
  bool Negotiate();
  void DecideAllocation(GstQuery* query);

 private:
  GstFlowReturn Push(const Frame& frame, const BufferHeader& header, GstBuffer** out);
  // `step` is how far its sequence number is past the last frame's, or 0 in another stream.
  void FollowLag(const SourceStream::Arrival& arrival, uint64_t step);
  bool SkipsToKeyFrame(const Frame& frame, const BufferHeader& header);
  // In running time.
  std::optional<GstClockTimeDiff> CaptureTime(const Frame& frame, const BufferHeader& header) const;

  absl::Status FollowFormat(const Frame& frame);
  bool is_raw_video() const { return picture_ || packets_.frame_bytes() != 0; }
  GstCaps* offered_caps() const { return picture_ ? picture_->caps.get() : packets_.caps(); }

  absl::StatusOr<Ref<GstBuffer>> ToBuffer(const Frame& frame);
  absl::StatusOr<Ref<GstBuffer>> PictureBuffer(const Frame& frame);
  absl::StatusOr<Ref<GstBuffer>> CopyOfPicture(const Frame& frame, const char* cause);
  absl::StatusOr<Ref<GstBuffer>> PacketBuffer(const Frame& frame);
  void Stamp(const Frame& frame, const BufferHeader& header, GstBuffer* buffer);

  GstBaseSrc* const source_;
  GstElement* const element_;
  SourceStream stream_;
  CopyPolicy copies_;
  const bool waits_for_key_frames_;
  const Delivery delivery_;
  OneWarning lost_packets_;

  // Of the last frame.
  Layout layout_;
  bool in_dma_bufs_ = false;
  std::optional<PictureOffer> picture_;
  PacketFormat packets_;  // Unless it was a picture.
  bool negotiated_ = false;

  bool downstream_reads_meta_ = false;
  bool downstream_needs_dma_bufs_ = false;
  bool downstream_writes_memfds_ = false;

  FrameId last_id_;
  int64_t last_captured_ = 0;
  bool discontinuous_ = true;  // Since the last buffer.
  bool needs_key_frame_ = false;
  bool needs_headers_ = false;
  Timeline timeline_;
  LagFollower lag_;
  std::atomic<GstClockTime> latency_ = 0;
};

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_RECEIVER_H_
