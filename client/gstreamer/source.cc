// tensorbrokersrc: a live source of a stream's frames.

#include <gst/base/gstpushsrc.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "client/gstreamer/element.h"
#include "client/gstreamer/inlet.h"
#include "client/gstreamer/note.h"
#include "client/gstreamer/video.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

// The sink's note, made safe to use, or one made up for any other publisher's frame.
Note NoteOf(const Frame& frame) {
  Note note = Note::Parse(frame.user_data()).value_or(Note());
  if (note.pts > G_MAXINT64) {
    note.pts = frame.timestamp_ns() > 0 ? frame.timestamp_ns() : MonotonicNanos();
  }
  if (note.duration > G_MAXINT64) note.duration = GST_CLOCK_TIME_NONE;
  if (!std::isnormal(note.rate)) note.rate = 1;
  note.flags &= kCarriedFlags;
  return note;
}

// A source from its start to its stop. The streaming thread calls it, except as inlet() allows.
class Receiver {
 public:
  Receiver(GstBaseSrc* source, Client client)
      : source_(source),
        element_(&source->element),
        inlet_(element_, std::move(client)),
        copies_(element_) {}

  Inlet& inlet() { return inlet_; }

  GstFlowReturn Create(GstBuffer** out) {
    const absl::StatusOr<Frame> frame = inlet_.Next();
    if (absl::IsCancelled(frame.status())) return GST_FLOW_FLUSHING;
    if (absl::IsOutOfRange(frame.status())) return GST_FLOW_EOS;
    if (!frame.ok()) return Fail(element_, frame.status());
    if (const GstFlowReturn flow = Follow(frame->layout()); flow != GST_FLOW_OK) return flow;
    absl::StatusOr<Ref<GstBuffer>> buffer = ToBuffer(*frame);
    if (!buffer.ok()) return Fail(element_, buffer.status());
    Stamp(*frame, buffer->get());
    *out = buffer->release();
    return GST_FLOW_OK;
  }

  // There are no caps to offer until the first frame.
  bool Negotiate() {
    GstCaps* const caps = format_.caps.get();
    return caps == nullptr || (gst_pad_peer_query_accept_caps(source_->srcpad, caps) &&
                               gst_base_src_set_caps(source_, caps));
  }

  void DecideAllocation(GstQuery* query) {
    downstream_reads_meta_ =
        gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, nullptr);
    while (gst_query_get_n_allocation_pools(query) > 0) {
      gst_query_remove_nth_allocation_pool(query, 0);
    }
  }

 private:
  GstFlowReturn Follow(const Layout& layout) {
    if (layout == layout_) {
      layout_ = layout;  // The next comparison is then of two pointers.
      return GST_FLOW_OK;
    }
    absl::StatusOr<VideoFormat> format = FromLayout(layout);
    if (!format.ok()) return Fail(element_, format.status());
    format_ = *std::move(format);
    gst_video_info_from_caps(&plain_info_, format_.caps.get());
    if (gst_base_src_negotiate(source_)) {
      layout_ = layout;
      return GST_FLOW_OK;
    }
    layout_ = Layout();
    if (GST_PAD_IS_FLUSHING(source_->srcpad)) return GST_FLOW_FLUSHING;
    Fail(element_, absl::InvalidArgumentError(
                       "downstream refuses " + TakeString(gst_caps_to_string(format_.caps.get())) +
                       "; put videoconvert, videoscale or videorate after the source"));
    return GST_FLOW_NOT_NEGOTIATED;
  }

  absl::StatusOr<Ref<GstBuffer>> ToBuffer(const Frame& frame) {
    if (!downstream_reads_meta_ &&
        (!SamePlacement(format_.info, plain_info_) || layout_.total_bytes() < plain_info_.size)) {
      return CopyOf(
          frame,
          "the rows or planes are not where GStreamer puts them by default, and downstream does "
          "not read GstVideoMeta; publish with ImageOptions::row_alignment = 4 and no other "
          "padding");
    }
    if (copies_.allowed() && inlet_.DownstreamHoards()) {
      return CopyOf(frame,
                    "downstream keeps as many as max-held allows; raise it, or shorten the queue");
    }
    TB_ASSIGN_OR_RETURN(Ref<GstBuffer> buffer, WrapSlot(inlet_.Hold(frame), format_.info));
    if (!downstream_reads_meta_)
      gst_buffer_set_size(buffer.get(), static_cast<gssize>(plain_info_.size));
    return buffer;
  }

  absl::StatusOr<Ref<GstBuffer>> CopyOf(const Frame& frame, const char* cause) {
    TB_RETURN_IF_ERROR(copies_.Permit(cause));
    TB_ASSIGN_OR_RETURN(const Ref<GstBuffer> buffer, WrapSlot(inlet_.Hold(frame), format_.info));
    Ref<GstBuffer> copy(gst_buffer_new_allocate(nullptr, plain_info_.size, nullptr));
    gst_buffer_memset(copy.get(), 0, 0, plain_info_.size);  // The padding may be sent on.
    TB_RETURN_IF_ERROR(CopyPicture(buffer.get(), format_.info, copy.get(), plain_info_));
    return copy;
  }

  void Stamp(const Frame& frame, GstBuffer* buffer) {
    const Note note = NoteOf(frame);
    GST_BUFFER_FLAG_SET(buffer, note.flags);
    buffer->duration = note.duration;
    buffer->offset = frame.sequence();
    buffer->offset_end = frame.sequence() + 1;
    if (frame.timestamp_ns() > 0) {
      gst_buffer_add_reference_timestamp_meta(buffer, MonotonicReference(), frame.timestamp_ns(),
                                              GST_CLOCK_TIME_NONE);
    }
    bool continues = frame.id() == FrameId{last_id_.stream, last_id_.sequence + 1};
    last_id_ = frame.id();
    if (!gst_base_src_get_do_timestamp(source_)) {
      buffer->pts = note.pts;
      if (FitSegment(note)) continues = false;
    }
    if (!continues) GST_BUFFER_FLAG_SET(buffer, GST_BUFFER_FLAG_DISCONT);
  }

  // Timestamps stay the publisher's, and a segment maps them to this pipeline's running time.
  // Gives true if it had to start one.
  bool FitSegment(const Note& note) {
    const GstClockTime base_time = gst_element_get_base_time(element_);
    const bool starts = note.timeline != last_note_.timeline || note.rate != last_note_.rate ||
                        (note.rate > 0 ? note.pts < last_note_.pts : note.pts > last_note_.pts) ||
                        !GST_CLOCK_TIME_IS_VALID(last_note_.pts) || base_time != last_base_time_;
    const GstClockTime duration = GST_CLOCK_TIME_IS_VALID(note.duration) ? note.duration : 0;
    if (starts) {
      gst_segment_init(&segment_, GST_FORMAT_TIME);
      segment_.rate = note.rate;
      segment_.base = std::max(RunningTime(element_), last_running_time_);
      if (note.rate > 0) {
        segment_.start = segment_.time = segment_.position = note.pts;
      } else {
        segment_.stop = segment_.position = note.pts + duration;
      }
      gst_base_src_new_segment(source_, &segment_);
    }
    last_note_ = note;
    last_base_time_ = base_time;
    last_running_time_ = gst_segment_to_running_time(&segment_, GST_FORMAT_TIME,
                                                     note.pts + (note.rate > 0 ? duration : 0));
    return starts;
  }

  GstBaseSrc* const source_;
  GstElement* const element_;
  Inlet inlet_;
  CopyPolicy copies_;

  Layout layout_;
  VideoFormat format_ = {};
  GstVideoInfo plain_info_ = {};  // With GStreamer's default strides.
  bool downstream_reads_meta_ = false;

  GstSegment segment_ = {};
  FrameId last_id_;
  Note last_note_;
  GstClockTime last_base_time_ = 0;
  GstClockTime last_running_time_ = 0;  // Where the last frame ended.
};

struct GstTensorbrokerSrc {
  GstPushSrc parent;
  Receiver* receiver;  // While it is started. Other threads than its own take the object's lock.
};

struct GstTensorbrokerSrcClass {
  GstPushSrcClass parent;
};

G_DEFINE_TYPE(GstTensorbrokerSrc, broker_src, GST_TYPE_PUSH_SRC)  // NOLINT: GLib's macro.

Receiver*& ReceiverOf(gpointer source) {
  return static_cast<GstTensorbrokerSrc*>(source)->receiver;
}

void ReplaceReceiver(GstBaseSrc* source, Receiver* receiver) {
  GST_OBJECT_LOCK(source);
  const std::unique_ptr<Receiver> old(std::exchange(ReceiverOf(source), receiver));
  GST_OBJECT_UNLOCK(source);
}

gboolean StartSource(GstBaseSrc* source) {
  const absl::StatusOr<Client> client = ConnectElement(&source->element);
  if (!client.ok()) Fail(&source->element, client.status());
  if (client.ok()) ReplaceReceiver(source, new Receiver(source, *client));
  return client.ok();
}

template <bool kFlushing>
gboolean SetSourceFlushing(GstBaseSrc* source) {
  GST_OBJECT_LOCK(source);
  if (ReceiverOf(source) != nullptr) ReceiverOf(source)->inlet().SetFlushing(kFlushing);
  GST_OBJECT_UNLOCK(source);
  return TRUE;
}

gboolean AnswerSourceQuery(GstBaseSrc* source, GstQuery* query) {
  if (query->type != GST_QUERY_LATENCY) {
    return GST_BASE_SRC_CLASS(broker_src_parent_class)->query(source, query);
  }
  // A frame is here when it is due, and the stream's window is the queue.
  gst_query_set_latency(query, TRUE, 0, GST_CLOCK_TIME_NONE);
  return TRUE;
}

void broker_src_init(GstTensorbrokerSrc* source) {
  gst_base_src_set_live(&source->parent.parent, TRUE);
  gst_base_src_set_format(&source->parent.parent, GST_FORMAT_TIME);
}

void broker_src_class_init(GstTensorbrokerSrcClass* klass) {
  GstBaseSrcClass& base = klass->parent.parent_class;
  gst_element_class_set_static_metadata(&base.parent_class, "tensorbroker source", "Source/Video",
                                        "Receives raw video from another process, with no copy",
                                        "The tensorbroker authors");
  SetUpClass(&base.parent_class, GST_PAD_SRC,
             {g_param_spec_enum("delivery", "Delivery", "Which frames to take", DeliveryType(),
                                static_cast<gint>(Delivery::kQueue), kPropertyFlags),
              g_param_spec_uint("max-held", "Max held", "How many frames downstream can hold", 1,
                                256, 4, kPropertyFlags),
              g_param_spec_boolean("forward-eos", "Forward EOS",
                                   "End with the stream; else wait for another publisher", TRUE,
                                   kPropertyFlags)});
  base.start = StartSource;
  base.stop = [](GstBaseSrc* source) -> gboolean {
    ReplaceReceiver(source, nullptr);
    return TRUE;
  };
  base.unlock = SetSourceFlushing<true>;
  base.unlock_stop = SetSourceFlushing<false>;
  base.query = AnswerSourceQuery;
  base.negotiate = [](GstBaseSrc* source) -> gboolean { return ReceiverOf(source)->Negotiate(); };
  base.decide_allocation = [](GstBaseSrc* source, GstQuery* query) -> gboolean {
    ReceiverOf(source)->DecideAllocation(query);
    return TRUE;
  };
  klass->parent.create = [](GstPushSrc* source, GstBuffer** out) {
    return ReceiverOf(source)->Create(out);
  };
}

}  // namespace

GType SourceType() { return broker_src_get_type(); }

}  // namespace tensorbroker::gst
