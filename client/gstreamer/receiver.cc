#include "client/gstreamer/receiver.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "client/gstreamer/analytics.h"
#include "client/gstreamer/clock.h"
#include "client/gstreamer/metas.h"
#include "client/gstreamer/origin.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

// A timestamp further from now than these is taken to be by some other clock.
constexpr int64_t kMostLag = 10 * GST_SECOND;
constexpr int64_t kMostLead = GST_SECOND;
// So that sums of times cannot overflow.
constexpr uint64_t kLatestTime = G_MAXINT64 / 2;

constexpr char kHoarded[] =
    "downstream keeps as many as max-held allows; raise it, or shorten the queue";

bool IsRecent(int64_t timestamp_ns, int64_t now) {
  return timestamp_ns > 0 && timestamp_ns > now - kMostLag && timestamp_ns < now + kMostLead;
}

bool IsPaced(const BufferHeader& header) { return (header.flags & BufferHeader::kPaced) != 0; }

// The sink's header, made safe to use, or one made up for any other publisher's frame.
BufferHeader HeaderOf(const Frame& frame, bool packet) {
  const std::optional<BufferHeader> sent = BufferHeader::Parse(frame.user_data());
  BufferHeader header = sent.value_or(BufferHeader());
  for (uint64_t* const time : {&header.pts, &header.dts, &header.duration}) {
    if (*time > kLatestTime) *time = GST_CLOCK_TIME_NONE;
  }
  if (!packet) header.dts = GST_CLOCK_TIME_NONE;
  if (!std::isnormal(header.rate)) header.rate = 1;
  header.flags &= (packet ? kPacketFlags : kPictureFlags) | BufferHeader::kPaced;
  // A packet may have no time of its own, as the later parts of a frame have none.
  if (!GST_CLOCK_TIME_IS_VALID(header.pts) && !(packet && sent)) {
    const bool stamped =
        frame.timestamp_ns() > 0 && std::cmp_less_equal(frame.timestamp_ns(), kLatestTime);
    header.pts = stamped ? frame.timestamp_ns() : MonotonicNanos();
    if (IsRecent(frame.timestamp_ns(), MonotonicNanos())) header.flags |= BufferHeader::kPaced;
  }
  return header;
}

// A Wayland sink hands a descriptor to the compositor, which maps it for writing. No query reveals
// such a sink behind a tee, so this searches the pipeline.
bool HasWaylandSink(GstElement* source) {
  const Ref<GstElement> top = TopLevelOf(source);
  if (!GST_IS_BIN(top.get())) return false;
  const Ref<GstIterator> elements(gst_bin_iterate_recurse(GST_BIN(top.get())));
  const auto differs = [](gconstpointer item, gconstpointer) -> gint {
    return std::strstr(G_OBJECT_TYPE_NAME(g_value_get_object(static_cast<const GValue*>(item))),
                       "WaylandSink") == nullptr
               ? 1
               : 0;
  };
  GValue found = G_VALUE_INIT;
  const bool has = gst_iterator_find_custom(elements.get(), differs, &found, nullptr);
  g_value_unset(&found);
  return has;
}

}  // namespace

Receiver::Receiver(GstBaseSrc* source)
    : source_(source),
      element_(&source->element),
      stream_(element_),
      copies_(element_),
      waits_for_key_frames_(Property<gboolean>(element_, "wait-for-keyframe")),
      delivery_(static_cast<Delivery>(Property<gint>(element_, "delivery"))) {}

GstFlowReturn Receiver::Create(GstBuffer** out) {
  for (;;) {
    const absl::StatusOr<SourceStream::Arrival> arrival = stream_.Next();
    if (absl::IsCancelled(arrival.status())) return GST_FLOW_FLUSHING;
    if (absl::IsOutOfRange(arrival.status())) return GST_FLOW_EOS;
    if (!arrival.ok()) return Fail(element_, arrival.status());
    const Frame& frame = arrival->frame;
    const FrameId before = std::exchange(last_id_, frame.id());
    const bool joins = before.stream != last_id_.stream;
    const bool missed = last_id_.sequence != (joins ? 0 : before.sequence) + 1;
    if (joins) {
      timeline_.Restart();
      needs_headers_ = needs_key_frame_ = missed;
    }
    discontinuous_ = discontinuous_ || joins || missed;
    needs_key_frame_ = needs_key_frame_ || missed;

    const BufferHeader header = HeaderOf(frame, CapsSegmentOf(frame.layout()) != nullptr);
    if (IsPaced(header)) FollowLag(*arrival, joins ? 0 : last_id_.sequence - before.sequence);
    if (const absl::Status status = FollowFormat(frame); !status.ok())
      return Fail(element_, status);
    if (missed && !joins && !is_raw_video() && delivery_ == Delivery::kQueue) {
      lost_packets_.Post(element_,
                         "packets have been lost; raise the sink's depth, which counts packets, or "
                         "put a queue after the source");
    }
    // A frame can come during a pause, when there is no running time to give it.
    if (const GstFlowReturn flow = gst_base_src_wait_playing(source_); flow != GST_FLOW_OK)
      return flow;
    if (!SkipsToKeyFrame(frame, header)) return Push(frame, header, out);
  }
}

GstFlowReturn Receiver::Push(const Frame& frame, const BufferHeader& header, GstBuffer** out) {
  if (!negotiated_) negotiated_ = gst_base_src_negotiate(source_);
  if (!negotiated_) {
    if (GST_PAD_IS_FLUSHING(source_->srcpad)) return GST_FLOW_FLUSHING;
    Fail(element_, absl::InvalidArgumentError(
                       "downstream refuses " +
                       TakeString(gst_caps_to_string(offered_caps())).substr(0, 1024) +
                       "; put a decoder, videoconvert, videoscale or videorate after the source"));
    return GST_FLOW_NOT_NEGOTIATED;
  }
  absl::StatusOr<Ref<GstBuffer>> buffer = ToBuffer(frame);
  if (!buffer.ok()) return Fail(element_, buffer.status());
  Stamp(frame, header, buffer->get());

  if (!std::exchange(needs_headers_, false) || picture_ || packets_.caps() == nullptr ||
      (header.flags & GST_BUFFER_FLAG_HEADER) != 0) {
    *out = buffer->release();
    return GST_FLOW_OK;
  }
  GstBufferList* const list = gst_buffer_list_new();
  ForEachStreamHeader(packets_.caps(), [list](GstBuffer* sent_before) {
    GstBuffer* const again = gst_buffer_copy(sent_before);
    GST_BUFFER_FLAG_SET(again, GST_BUFFER_FLAG_HEADER);
    gst_buffer_list_add(list, again);
  });
  gst_buffer_list_add(list, buffer->release());
  gst_base_src_submit_buffer_list(source_, list);
  return GST_FLOW_OK;
}

void Receiver::FollowLag(const SourceStream::Arrival& arrival, uint64_t step) {
  if (gst_base_src_get_do_timestamp(source_)) return;
  const int64_t captured = arrival.frame.timestamp_ns();
  const int64_t now = MonotonicNanos();
  if (!IsRecent(captured, now)) return;
  // Of the frames that are waiting, the newest says most about how soon they come. Its time is
  // estimated, since a look at the window would have the publisher keep earlier frames for good.
  const int64_t since_last = captured - std::exchange(last_captured_, captured);
  const int64_t interval = step == 0 || !IsRecent(captured - since_last, now)
                               ? 0
                               : std::max<int64_t>(since_last, 0) / static_cast<int64_t>(step);
  const int64_t newest =
      captured + (arrival.awaited ? 0 : interval * static_cast<int64_t>(stream_.pending()));
  if (!lag_.Observe({now, std::max<int64_t>(now - newest, 0), arrival.awaited, step > 1})) return;
  latency_ = lag_.latency();
  AnnounceLatency(element_);
}

// Whether to drop this packet while waiting for a key frame. A key frame that was captured before
// the start or during a pause is dropped too, since it would delay all that follow it.
bool Receiver::SkipsToKeyFrame(const Frame& frame, const BufferHeader& header) {
  if (!waits_for_key_frames_ || is_raw_video() || (header.flags & GST_BUFFER_FLAG_HEADER) != 0)
    return false;
  const bool keeps_up = delivery_ != Delivery::kLossless && !gst_base_src_get_do_timestamp(source_);
  if (keeps_up && timeline_.PausedAmidReordering(gst_element_get_base_time(element_)))
    needs_key_frame_ = true;
  if (!needs_key_frame_) return false;
  const std::optional<GstClockTimeDiff> captured = CaptureTime(frame, header);
  needs_key_frame_ = (header.flags & GST_BUFFER_FLAG_DELTA_UNIT) != 0 ||
                     (keeps_up && captured && timeline_.HasPassed(*captured));
  return needs_key_frame_;
}

std::optional<GstClockTimeDiff> Receiver::CaptureTime(const Frame& frame,
                                                      const BufferHeader& header) const {
  const int64_t captured = frame.timestamp_ns();
  const std::optional<int64_t> origin = IsPaced(header) ? MonotonicOrigin(element_) : std::nullopt;
  if (!origin || captured <= 0 || captured >= MonotonicNanos() + kMostLead) return std::nullopt;
  return captured - *origin;
}

absl::Status Receiver::FollowFormat(const Frame& frame) {
  if (const SegmentSpec* const segment = CapsSegmentOf(frame.layout())) {
    TB_ASSIGN_OR_RETURN(const Mapping mapping, frame.MapSegment(segment->name, MapMode::kRead));
    // One byte more than any caps can have is enough to refuse them.
    const std::string_view text(reinterpret_cast<const char*>(mapping.data()),
                                std::min(mapping.size(), 2 * kMaxCapsBytes + 2));
    if (!picture_ && text == packets_.text()) return absl::OkStatus();
    TB_ASSIGN_OR_RETURN(packets_, PacketFormat::Parse(std::string(text)));
    picture_.reset();
    negotiated_ = false;
    return absl::OkStatus();
  }
  const absl::StatusOr<SharedBuffer> memory = frame.shared_buffer();
  const bool in_dma_bufs = memory.ok() && memory->type() == FdType::kDmaBuf;
  if (!picture_ || frame.layout() != layout_ || in_dma_bufs != in_dma_bufs_) {
    negotiated_ = false;
    TB_ASSIGN_OR_RETURN(picture_, FromLayout(frame.layout(), in_dma_bufs));
  }
  layout_ = frame.layout();  // The next comparison is then of two pointers.
  in_dma_bufs_ = in_dma_bufs;
  return absl::OkStatus();
}

// There are no caps to offer until the first frame.
bool Receiver::Negotiate() {
  const GstCaps* const offered = offered_caps();
  if (offered == nullptr) return true;
  for (guint i = 0; i < gst_caps_get_size(offered); ++i) {
    const Ref<GstCaps> caps(gst_caps_copy_nth(offered, i));
    if (!gst_pad_peer_query_accept_caps(source_->srcpad, caps.get())) continue;
    downstream_needs_dma_bufs_ = HasDmaBufFeature(caps.get());
    return gst_base_src_set_caps(source_, caps.get());
  }
  return false;
}

void Receiver::DecideAllocation(GstQuery* query) {
  downstream_reads_meta_ = gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, nullptr);
  downstream_writes_memfds_ = HasWaylandSink(element_);
  while (gst_query_get_n_allocation_pools(query) > 0)
    gst_query_remove_nth_allocation_pool(query, 0);
}

absl::StatusOr<Ref<GstBuffer>> Receiver::ToBuffer(const Frame& frame) {
  TB_ASSIGN_OR_RETURN(Ref<GstBuffer> buffer, picture_ ? PictureBuffer(frame) : PacketBuffer(frame));
  if (frame.timestamp_ns() > 0) {
    gst_buffer_add_reference_timestamp_meta(buffer.get(), MonotonicReference(),
                                            frame.timestamp_ns(), GST_CLOCK_TIME_NONE);
  }
  TB_ASSIGN_OR_RETURN(const FrameMetadata metadata, frame.metadata());
  TB_RETURN_IF_ERROR(AddMetas(buffer.get(), metadata, offered_caps()));
  AddOrigin(buffer.get(), frame.id());
  if (frame.size() > PlanesOf(frame.layout()).size()) {
    const std::shared_ptr<Slot> slot = SlotOf(gst_buffer_peek_memory(buffer.get(), 0));
    TB_RETURN_IF_ERROR(AddTensorMeta(buffer.get(), slot != nullptr ? slot : stream_.Hold(frame)));
  }
  return buffer;
}

absl::StatusOr<Ref<GstBuffer>> Receiver::PictureBuffer(const Frame& frame) {
  const GstVideoInfo& plain = picture_->plain.info;
  const bool reads_meta =
      downstream_needs_dma_bufs_ || (downstream_reads_meta_ && !picture_->plain.mosaic);
  if (!reads_meta &&
      (!SamePlacement(picture_->placed.info, plain) || layout_.total_bytes() < plain.size)) {
    return CopyOfPicture(
        frame,
        "the rows or planes are not where GStreamer puts them by default, and downstream does "
        "not read GstVideoMeta; publish with ImageOptions::row_alignment = 4 and no other padding");
  }
  if (copies_.allowed() && !downstream_needs_dma_bufs_ && stream_.DownstreamHoards()) {
    return CopyOfPicture(frame, kHoarded);
  }
  TB_ASSIGN_OR_RETURN(Ref<GstBuffer> buffer,
                      WrapSlot(stream_.Hold(frame), !downstream_writes_memfds_));
  AddVideoMeta(buffer.get(), picture_->placed);
  if (!reads_meta) gst_buffer_set_size(buffer.get(), static_cast<gssize>(plain.size));
  return buffer;
}

absl::StatusOr<Ref<GstBuffer>> Receiver::CopyOfPicture(const Frame& frame, const char* cause) {
  TB_RETURN_IF_ERROR(copies_.Permit(cause));
  TB_ASSIGN_OR_RETURN(const Ref<GstBuffer> buffer, WrapSlot(stream_.Hold(frame)));
  AddVideoMeta(buffer.get(), picture_->placed);
  const gsize size = picture_->plain.info.size;
  Ref<GstBuffer> copy(gst_buffer_new_allocate(nullptr, size, nullptr));
  gst_buffer_memset(copy.get(), 0, 0, size);  // The padding may be sent on.
  TB_RETURN_IF_ERROR(CopyPicture(buffer.get(), picture_->placed, copy.get(), picture_->plain));
  return copy;
}

// Parsers and muxers keep many packets, so packets are copied out of their slots. Raw video is
// copied only if downstream keeps too many frames.
absl::StatusOr<Ref<GstBuffer>> Receiver::PacketBuffer(const Frame& frame) {
  const TensorSpec& bytes = frame.layout().tensors()[0];
  Ref<GstBuffer> buffer;
  if (copies_.allowed() && (!is_raw_video() || stream_.DownstreamHoards())) {
    if (is_raw_video()) TB_RETURN_IF_ERROR(copies_.Permit(kHoarded));
    TB_ASSIGN_OR_RETURN(const Mapping mapping, frame.Map(MapMode::kRead));
    buffer.reset(gst_buffer_new_allocate(nullptr, bytes.size, nullptr));
    if (bytes.size != 0)
      gst_buffer_fill(buffer.get(), 0, mapping.data() + bytes.offset, bytes.size);
  } else {
    TB_ASSIGN_OR_RETURN(buffer, WrapSlot(stream_.Hold(frame)));
    gst_buffer_resize(buffer.get(), static_cast<gssize>(bytes.offset),
                      static_cast<gssize>(bytes.size));
  }
  TB_RETURN_IF_ERROR(packets_.Complete(buffer.get()));
  return buffer;
}

void Receiver::Stamp(const Frame& frame, const BufferHeader& header, GstBuffer* buffer) {
  GST_BUFFER_FLAG_SET(buffer, header.flags & ~BufferHeader::kPaced);
  buffer->duration = header.duration;
  buffer->offset = picture_ ? frame.sequence() : header.offset;
  buffer->offset_end = picture_ ? frame.sequence() + 1 : header.offset_end;
  if (!gst_base_src_get_do_timestamp(source_) && GST_CLOCK_TIME_IS_VALID(TimeOf(header))) {
    buffer->pts = header.pts;
    buffer->dts = header.dts;
    const Timeline::Step step = timeline_.Fit({.header = header,
                                               .packet = !picture_,
                                               .captured = CaptureTime(frame, header),
                                               .now = RunningTime(element_),
                                               .base_time = gst_element_get_base_time(element_)});
    if (step != Timeline::Step::kContinues) gst_base_src_new_segment(source_, &timeline_.segment());
    if (step == Timeline::Step::kJumped) discontinuous_ = true;
  }
  if (std::exchange(discontinuous_, false)) GST_BUFFER_FLAG_SET(buffer, GST_BUFFER_FLAG_DISCONT);
}

}  // namespace tensorbroker::gst
