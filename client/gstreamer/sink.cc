// tensorbrokersink as GStreamer sees it: its properties, and the calls that it passes to a Sender.

#include <gst/base/gstbasesink.h>

#include <atomic>
#include <utility>

#include "client/gstreamer/element.h"
#include "client/gstreamer/sender.h"
#include "client/gstreamer/sink_caps.h"

namespace tensorbroker::gst {
namespace {

constexpr guint kMostSlots = 1024;

struct GstTensorbrokerSink {
  GstBaseSink parent;
  Sender* sender;  // While it is started.
  Interrupter* unlocked;
  std::atomic<bool> refused_caps;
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
  if (!Succeeded(sink, CheckStreamName(&sink->element))) return FALSE;
  absl::StatusOr<Client> client = Client::Connect(ConnectOptionsOf(&sink->element));
  if (client.ok()) AsSink(sink).sender = new Sender(sink, *AsSink(sink).unlocked, *client);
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

// GStreamer's own word for refused caps is only "not-negotiated", and only a probe sees their
// event.
GstPadProbeReturn ExplainRefusedCaps(GstPad* /*pad*/, GstPadProbeInfo* info, gpointer sink) {
  GstEvent* event = gst_pad_probe_info_get_event(info);
  if (event->type != GST_EVENT_CAPS) return GST_PAD_PROBE_OK;
  GstCaps* caps = nullptr;
  gst_event_parse_caps(event, &caps);
  const absl::Status status = CheckSinkCaps(caps);
  // A refused event is sent again and again.
  if (!AsSink(sink).refused_caps.exchange(!status.ok())) Succeeded(&AsSink(sink).parent, status);
  return GST_PAD_PROBE_OK;
}

gboolean AnswerSinkQuery(GstBaseSink* sink, GstQuery* query) {
  if (query->type != GST_QUERY_ACCEPT_CAPS)
    return GST_BASE_SINK_CLASS(broker_sink_parent_class)->query(sink, query);
  GstCaps* caps = nullptr;
  gst_query_parse_accept_caps(query, &caps);
  gst_query_set_accept_caps_result(query, CheckSinkCaps(caps).ok());
  return TRUE;
}

void broker_sink_init(GstTensorbrokerSink* sink) {
  sink->unlocked = new Interrupter();
  g_object_set_data_full(G_OBJECT(sink), "tensorbroker-unlocked", sink->unlocked,
                         [](gpointer owned) { delete static_cast<Interrupter*>(owned); });
  gst_base_sink_set_last_sample_enabled(&sink->parent, FALSE);  // It would keep a loan.
  gst_pad_add_probe(sink->parent.sinkpad, GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, ExplainRefusedCaps,
                    sink, nullptr);
}

GParamSpec* CountProperty(const char* name, const char* blurb, guint least, guint usual) {
  return g_param_spec_uint(name, name, blurb, least, kMostSlots, usual, kPropertyFlags);
}

void broker_sink_class_init(GstTensorbrokerSinkClass* klass) {
  GstBaseSinkClass& base = klass->parent;
  gst_element_class_set_static_metadata(&base.parent_class, "tensorbroker sink", "Sink",
                                        "Publishes buffers to other processes, with no copy",
                                        "The tensorbroker authors");
  SetUpClass(
      &base.parent_class, GST_PAD_SINK,
      {CountProperty("depth",
                     "How many of the newest frames subscribers can take; unless set, pictures "
                     "that nobody wants go sooner, and packets have 32 or 256",
                     1, 6),
       CountProperty("loans", "How many frames can be written at once; upstream gets one fewer", 2,
                     6),
       CountProperty("slots", "A fixed size for the pool; 0 sizes it by its subscribers", 0, 0),
       CountProperty("wait-for-subscribers", "How many must join before the first frame", 0, 0),
       g_param_spec_boolean("allow-lossless", "Allow lossless",
                            "Let lossless subscribers hold the pipeline up", FALSE, kPropertyFlags),
       g_param_spec_string("memory", "Memory", "The pool's kind of memory, such as shm or udmabuf",
                           nullptr, kPropertyFlags),
       g_param_spec_uint("metadata-bytes", "Metadata bytes",
                         "Room made in advance for each frame's metas; with 0 none cross", 0,
                         256 << 10, 32 << 10, kPropertyFlags),
       g_param_spec_int64("reader-gid", "Reader GID", "A group that may subscribe, or -1", -1,
                          G_MAXUINT32 - 1, -1, kPropertyFlags)});
  base.start = StartSink;
  base.stop = StopSink;
  base.event = HandleSinkEvent;
  base.wait_event = AwaitSinkEvent;
  base.query = AnswerSinkQuery;
  base.get_caps = [](GstBaseSink* sink, GstCaps* filter) {
    return SinkCaps(sink->sinkpad, filter).release();
  };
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
    AsSink(sink).unlocked->Interrupt();
    return TRUE;
  };
  base.unlock_stop = [](GstBaseSink* sink) -> gboolean {
    AsSink(sink).unlocked->Reset();
    return TRUE;
  };
}

}  // namespace

GType SinkType() { return broker_sink_get_type(); }

}  // namespace tensorbroker::gst
