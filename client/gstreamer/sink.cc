// tensorbrokersink: publishes raw video as a stream.

#include <gst/base/gstbasesink.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "absl/time/clock.h"
#include "client/gstreamer/element.h"
#include "client/gstreamer/note.h"
#include "client/gstreamer/outlet.h"
#include "client/gstreamer/video.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

constexpr guint kMostSlots = 1024;

StreamOptions StreamOptionsOf(GstElement* sink) {
  StreamOptions options = {.depth = Property<guint>(sink, "depth"),
                           .loans = Property<guint>(sink, "loans"),
                           .slots = Property<guint>(sink, "slots"),
                           .allow_lossless = Property<gboolean>(sink, "allow-lossless") != 0};
  if (std::string kind = TextProperty(sink, "memory"); !kind.empty()) {
    options.memory.push_back(std::move(kind));
  }
  if (const auto group = Property<gint64>(sink, "reader-gid"); group >= 0) {
    options.permissions.readers.groups.push_back(group);
  }
  return options;
}

bool UpstreamIsLive(GstBaseSink* sink) {
  const Ref<GstQuery> query(gst_query_new_latency());
  gboolean live = FALSE;
  if (gst_pad_peer_query(sink->sinkpad, query.get())) {
    gst_query_parse_latency(query.get(), &live, nullptr, nullptr);
  }
  return live;
}

// Only for a buffer that is known to be a loan.
LoanSlot& LoanIn(GstBuffer* buffer) {
  return *static_cast<LoanSlot*>(SlotOf(gst_buffer_peek_memory(buffer, 0)));
}

// A sink from its start to its stop. Only the streaming thread calls it.
class Sender {
 public:
  Sender(GstBaseSink* sink, const std::atomic<bool>& unlocked, Client client)
      : sink_(sink),
        element_(&sink->element),
        unlocked_(unlocked),
        outlet_(std::make_shared<Outlet>(std::move(client), ConnectOptionsOf(element_),
                                         TextProperty(element_, "stream"),
                                         StreamOptionsOf(element_))),
        copies_(element_),
        awaited_subscribers_(Property<guint>(element_, "wait-for-subscribers")) {}
  ~Sender() {
    SetDelay(0);
    outlet_->Close();
  }

  absl::Status SetCaps(GstCaps* caps) {
    TB_ASSIGN_OR_RETURN(plain_info_, ParseCaps(caps));
    TB_ASSIGN_OR_RETURN(plain_layout_, ToStreamLayout(caps, plain_info_));
    caps_.reset(gst_caps_ref(caps));
    placed_info_ = plain_info_;
    placed_layout_ = plain_layout_;
    return outlet_->Open(plain_layout_).status();
  }

  bool ProposeAllocation(GstQuery* query) {
    GstCaps* caps = nullptr;
    gboolean wants_pool = FALSE;
    gst_query_parse_allocation(query, &caps, &wants_pool);
    const absl::StatusOr<GstVideoInfo> info = ParseCaps(caps);
    if (!info.ok()) return false;
    const Ref<GstBufferPool> pool = wants_pool ? NewLoanPool(outlet_, element_) : nullptr;
    if (pool) {
      GstStructure* const config = gst_buffer_pool_get_config(pool.get());
      gst_buffer_pool_config_set_params(config, caps, info->size, 0, 0);
      if (!gst_buffer_pool_set_config(pool.get(), config)) return false;
    }
    gst_query_add_allocation_pool(query, pool.get(), info->size, 0, outlet_->upstream_loans());
    gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, nullptr);
    return true;
  }

  GstFlowReturn Render(GstBuffer* buffer) {
    if (caps_ == nullptr) return GST_FLOW_NOT_NEGOTIATED;
    if (const GstFlowReturn flow = AwaitSubscribers(buffer); flow != GST_FLOW_OK) return flow;
    absl::StatusOr<Ref<GstBuffer>> lent = InLoan(buffer);
    if (!lent.ok()) return Fail(element_, lent.status());
    // From now on, whoever wants to write to it gets a copy.
    GST_MINI_OBJECT_FLAG_SET(gst_buffer_peek_memory(lent->get(), 0), GST_MEMORY_FLAG_READONLY);
    const Note note = NoteFor(buffer);
    const PublishOptions options = {
        .timestamp_ns = CaptureTime(buffer), .user_data = note.bytes(), .timeout = kWaitSlice};
    return Persist([&]() -> absl::Status {
      // Nobody can join an orphaned stream, and a dead lossless subscriber holds it up for good.
      if (outlet_->HasAbandoned(LoanIn(lent->get()).publisher())) {
        TB_ASSIGN_OR_RETURN(*lent, CopyToLoan(buffer));
      }
      return LoanIn(lent->get()).Publish(options);
    });
  }

  // A flush is always followed by a segment.
  void StartSegment() { timeline_ = MonotonicNanos(); }

  // Makes every frame due this much later, on top of the application's own ts-offset.
  void SetDelay(GstClockTimeDiff delay) {
    const GstClockTimeDiff change = delay - std::exchange(delay_, delay);
    gst_base_sink_set_ts_offset(sink_, gst_base_sink_get_ts_offset(sink_) + change);
  }

  absl::Status End() { return outlet_->End(); }

 private:
  // Repeats a call for as long as it times out, pausing and flushing with the pipeline.
  template <typename Call>
  GstFlowReturn Persist(Call call) {
    for (;;) {
      const absl::Status status = call();
      if (status.ok()) return GST_FLOW_OK;
      if (!absl::IsDeadlineExceeded(status)) return Fail(element_, status);
      if (!unlocked_) continue;
      if (const GstFlowReturn flow = gst_base_sink_wait_preroll(sink_); flow != GST_FLOW_OK) {
        return flow;
      }
    }
  }

  GstFlowReturn AwaitSubscribers(GstBuffer* first) {
    if (awaited_subscribers_ == 0) return GST_FLOW_OK;
    const GstFlowReturn flow = Persist([this]() -> absl::Status {
      TB_ASSIGN_OR_RETURN(const auto publisher, outlet_->Open(placed_layout_));
      absl::Status status = publisher->WaitForSubscribers(awaited_subscribers_, kWaitSlice);
      if (!absl::IsAborted(status)) return status;
      absl::SleepFor(kWaitSlice);  // Open creates the stream again once the daemon is back.
      return absl::DeadlineExceededError(status.message());
    });
    if (flow != GST_FLOW_OK) return flow;
    awaited_subscribers_ = 0;
    MakeUpForWait(first);
    return GST_FLOW_OK;
  }

  // The clock ran during the wait, so the frames that fell due would all go out at once. A live
  // source stamps its frames by that clock, and a delay would only make them stale.
  void MakeUpForWait(GstBuffer* first) {
    const GstClockTime due = DueTime(first);
    if (!GST_CLOCK_TIME_IS_VALID(due) || !gst_base_sink_get_sync(sink_) || UpstreamIsLive(sink_)) {
      return;
    }
    const GstClockTimeDiff late =
        GST_CLOCK_DIFF(due + gst_base_sink_get_latency(sink_), RunningTime(element_)) -
        gst_base_sink_get_ts_offset(sink_);
    SetDelay(std::max<GstClockTimeDiff>(late, 0));
  }

  // `buffer` itself if it is a loan that can be published, and else a copy in one.
  absl::StatusOr<Ref<GstBuffer>> InLoan(GstBuffer* buffer) {
    const char* const obstacle = PrepareInPlace(buffer);
    if (obstacle == nullptr) return Ref<GstBuffer>(gst_buffer_ref(buffer));
    TB_RETURN_IF_ERROR(copies_.Permit(obstacle));
    return CopyToLoan(buffer);
  }

  absl::StatusOr<Ref<GstBuffer>> CopyToLoan(GstBuffer* buffer) {
    TB_ASSIGN_OR_RETURN(const std::shared_ptr<LoanSlot> slot,
                        outlet_->Lend(plain_layout_, /*for_upstream=*/false, kWaitSlice));
    TB_ASSIGN_OR_RETURN(Ref<GstBuffer> copy, WrapSlot(slot, plain_info_));
    TB_RETURN_IF_ERROR(CopyPicture(buffer, plain_info_, copy.get(), plain_info_));
    return copy;
  }

  // Null, or why it cannot be done.
  const char* PrepareInPlace(GstBuffer* buffer) {
    GstMemory* const memory =
        gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : nullptr;
    auto* const slot = memory == nullptr ? nullptr : dynamic_cast<LoanSlot*>(SlotOf(memory));
    if (slot == nullptr || memory->offset != 0) {
      return "upstream did not write into the pool that the sink offered; end the pipeline with an "
             "element that uses one, such as a videoconvert that converts, or raise loans";
    }
    GstVideoInfo info = PlacedAsIn(buffer, plain_info_);
    info.size = memory->size;
    if (info.size != placed_info_.size || !SamePlacement(info, placed_info_)) {
      const absl::StatusOr<Layout> layout = ToStreamLayout(caps_.get(), info);
      if (!layout.ok()) return "a buffer's planes are not where a layout can put them";
      placed_info_ = info;
      placed_layout_ = *layout;
    }
    if (slot->Prepare(*outlet_, placed_layout_)) return nullptr;
    return "upstream sent a buffer twice, or one that it had got for other caps or another sink";
  }

  Note NoteFor(GstBuffer* buffer) {
    // After a pause, timestamps no longer keep step with a subscriber's clock.
    const GstClockTime base_time = gst_element_get_base_time(element_);
    if (std::exchange(base_time_, base_time) != base_time) StartSegment();
    return {.flags = GST_BUFFER_FLAGS(buffer) & kCarriedFlags,
            .pts = buffer->pts,
            .duration = buffer->duration,
            .timeline = timeline_,
            .rate = sink_->segment.rate};
  }

  // In running time, or GST_CLOCK_TIME_NONE.
  GstClockTime DueTime(GstBuffer* buffer) const {
    if (sink_->segment.format != GST_FORMAT_TIME) return GST_CLOCK_TIME_NONE;
    const GstClockTime time =
        gst_segment_to_running_time(&sink_->segment, GST_FORMAT_TIME, buffer->pts);
    return GST_CLOCK_TIME_IS_VALID(time) ? time + delay_ : time;
  }

  // When the frame was due, on CLOCK_MONOTONIC, and never later than now.
  int64_t CaptureTime(GstBuffer* buffer) const {
    if (const auto* meta = gst_buffer_get_reference_timestamp_meta(buffer, MonotonicReference())) {
      return static_cast<int64_t>(meta->timestamp);
    }
    const GstClockTime now = RunningTime(element_);
    return MonotonicNanos() - static_cast<int64_t>(now - std::min(DueTime(buffer), now));
  }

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

struct GstTensorbrokerSink {
  GstBaseSink parent;
  Sender* sender;  // While it is started.
  std::atomic<bool> unlocked;
  std::atomic<bool> explained_caps;
};

struct GstTensorbrokerSinkClass {
  GstBaseSinkClass parent;
};

G_DEFINE_TYPE(GstTensorbrokerSink, broker_sink, GST_TYPE_BASE_SINK)  // NOLINT: GLib's macro.

GstTensorbrokerSink& AsSink(gpointer sink) { return *static_cast<GstTensorbrokerSink*>(sink); }

gboolean Succeeded(GstBaseSink* sink, const absl::Status& status) {
  if (!status.ok()) Fail(&sink->element, status);
  return status.ok();
}

gboolean StartSink(GstBaseSink* sink) {
  absl::StatusOr<Client> client = ConnectElement(&sink->element);
  if (client.ok()) AsSink(sink).sender = new Sender(sink, AsSink(sink).unlocked, *client);
  return Succeeded(sink, client.status());
}

gboolean StopSink(GstBaseSink* sink) {
  delete std::exchange(AsSink(sink).sender, nullptr);
  return TRUE;
}

gboolean HandleSinkEvent(GstBaseSink* sink, GstEvent* event) {
  if (event->type == GST_EVENT_SEGMENT) AsSink(sink).sender->StartSegment();
  if (event->type == GST_EVENT_FLUSH_STOP && AsSink(sink).sender != nullptr) {
    gboolean resets_time = FALSE;
    gst_event_parse_flush_stop(event, &resets_time);
    if (resets_time) AsSink(sink).sender->SetDelay(0);
  }
  return GST_BASE_SINK_CLASS(broker_sink_parent_class)->event(sink, event);
}

// The stream ends once its last frame has had its time, and before the application hears of it.
GstFlowReturn AwaitSinkEvent(GstBaseSink* sink, GstEvent* event) {
  const GstFlowReturn flow = GST_BASE_SINK_CLASS(broker_sink_parent_class)->wait_event(sink, event);
  if (flow != GST_FLOW_OK || event->type != GST_EVENT_EOS) return flow;
  return Succeeded(sink, AsSink(sink).sender->End()) ? GST_FLOW_OK : GST_FLOW_ERROR;
}

// GStreamer's own word for refused caps is only "not-negotiated".
gboolean AnswerSinkQuery(GstBaseSink* sink, GstQuery* query) {
  if (!GST_BASE_SINK_CLASS(broker_sink_parent_class)->query(sink, query)) return FALSE;
  if (query->type != GST_QUERY_ACCEPT_CAPS) return TRUE;
  GstCaps* caps = nullptr;
  gst_query_parse_accept_caps(query, &caps);
  const absl::Status status = ParseCaps(caps).status();
  if (!status.ok() && !AsSink(sink).explained_caps.exchange(true)) {
    Warn(&sink->element, std::string(status.message()));
  }
  return TRUE;
}

void broker_sink_init(GstTensorbrokerSink* sink) {
  gst_base_sink_set_last_sample_enabled(&sink->parent, FALSE);  // It would keep a loan.
}

GParamSpec* CountProperty(const char* name, const char* blurb, guint least, guint usual) {
  return g_param_spec_uint(name, name, blurb, least, kMostSlots, usual, kPropertyFlags);
}

void broker_sink_class_init(GstTensorbrokerSinkClass* klass) {
  GstBaseSinkClass& base = klass->parent;
  gst_element_class_set_static_metadata(&base.parent_class, "tensorbroker sink", "Sink/Video",
                                        "Publishes raw video to other processes, with no copy",
                                        "The tensorbroker authors");
  SetUpClass(
      &base.parent_class, GST_PAD_SINK,
      {CountProperty("depth", "How many of the newest frames subscribers can take", 1, 6),
       CountProperty("loans", "How many frames can be written at once; upstream gets one fewer", 2,
                     6),
       CountProperty("slots", "The pool's size: depth, loans and what subscribers hold", 4, 24),
       CountProperty("wait-for-subscribers", "How many must join before the first frame", 0, 0),
       g_param_spec_boolean("allow-lossless", "Allow lossless",
                            "Let lossless subscribers hold the pipeline up", FALSE, kPropertyFlags),
       g_param_spec_string("memory", "Memory", "The pool's kind of memory, such as shm or udmabuf",
                           nullptr, kPropertyFlags),
       g_param_spec_int64("reader-gid", "Reader GID", "A group that may subscribe, or -1", -1,
                          G_MAXUINT32 - 1, -1, kPropertyFlags)});
  base.start = StartSink;
  base.stop = StopSink;
  base.event = HandleSinkEvent;
  base.wait_event = AwaitSinkEvent;
  base.query = AnswerSinkQuery;
  base.set_caps = [](GstBaseSink* sink, GstCaps* caps) {
    return Succeeded(sink, AsSink(sink).sender->SetCaps(caps));
  };
  base.propose_allocation = [](GstBaseSink* sink, GstQuery* query) -> gboolean {
    return AsSink(sink).sender != nullptr && AsSink(sink).sender->ProposeAllocation(query);
  };
  base.render = [](GstBaseSink* sink, GstBuffer* buffer) {
    return AsSink(sink).sender->Render(buffer);
  };
  base.unlock = [](GstBaseSink* sink) -> gboolean {
    AsSink(sink).unlocked = true;
    return TRUE;
  };
  base.unlock_stop = [](GstBaseSink* sink) -> gboolean {
    AsSink(sink).unlocked = false;
    return TRUE;
  };
}

}  // namespace

GType SinkType() { return broker_sink_get_type(); }

}  // namespace tensorbroker::gst
