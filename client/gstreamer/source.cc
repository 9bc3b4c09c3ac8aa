// tensorbrokersrc as GStreamer sees it: its properties, and the calls that it passes to a Receiver.

#include <gst/base/gstpushsrc.h>

#include <memory>
#include <utility>

#include "client/gstreamer/element.h"
#include "client/gstreamer/receiver.h"

namespace tensorbroker::gst {
namespace {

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

// It waits for a daemon for as long as it takes, unless the application has set a limit.
gboolean StartSource(GstBaseSrc* source) {
  GstElement* const element = &source->element;
  absl::Status status = CheckStreamName(element);
  if (status.ok() && HasBeenSet(element, "daemon-timeout"))
    status = Client::Connect(ConnectOptionsOf(element)).status();
  if (!status.ok()) Fail(element, status);
  if (status.ok()) ReplaceReceiver(source, new Receiver(source));
  return status.ok();
}

// For any thread. It does nothing if the source has not been started.
void WithReceiver(gpointer source, absl::FunctionRef<void(Receiver&)> use) {
  GST_OBJECT_LOCK(source);
  if (ReceiverOf(source) != nullptr) use(*ReceiverOf(source));
  GST_OBJECT_UNLOCK(source);
}

template <bool kFlushing>
gboolean SetSourceFlushing(GstBaseSrc* source) {
  WithReceiver(source, [](Receiver& receiver) { receiver.stream().SetFlushing(kFlushing); });
  return TRUE;
}

gboolean AnswerSourceQuery(GstBaseSrc* source, GstQuery* query) {
  if (query->type != GST_QUERY_LATENCY) {
    return GST_BASE_SRC_CLASS(broker_src_parent_class)->query(source, query);
  }
  GstClockTime latency = 0;
  WithReceiver(source, [&latency](Receiver& receiver) { latency = receiver.latency(); });
  // The stream's window is the queue, and how long that lasts depends on the publisher's rate.
  gst_query_set_latency(query, TRUE, latency, GST_CLOCK_TIME_NONE);
  return TRUE;
}

void broker_src_init(GstTensorbrokerSrc* source) {
  gst_base_src_set_live(&source->parent.parent, TRUE);
  gst_base_src_set_format(&source->parent.parent, GST_FORMAT_TIME);
}

void broker_src_class_init(GstTensorbrokerSrcClass* klass) {
  GstBaseSrcClass& base = klass->parent.parent_class;
  gst_element_class_set_static_metadata(&base.parent_class, "tensorbroker source", "Source",
                                        "Receives buffers from another process, with no copy",
                                        "The tensorbroker authors");
  SetUpClass(
      &base.parent_class, GST_PAD_SRC,
      {g_param_spec_enum("delivery", "Delivery", "Which frames to take", DeliveryType(),
                         static_cast<gint>(Delivery::kQueue), kPropertyFlags),
       g_param_spec_uint("max-held", "Max held", "How many frames downstream can hold", 1, 256, 4,
                         kPropertyFlags),
       g_param_spec_uint("backlog", "Backlog",
                         "How many frames can wait for it; 0 is the stream's depth", 0, 1000, 0,
                         kPropertyFlags),
       g_param_spec_boolean("forward-eos", "Forward EOS",
                            "End with the stream; else wait for another publisher", TRUE,
                            kPropertyFlags),
       g_param_spec_boolean("wait-for-keyframe", "Wait for keyframe",
                            "After joining late or losing packets, skip to the next key frame",
                            TRUE, kPropertyFlags)});
  G_OBJECT_CLASS(klass)->notify = [](GObject* source, GParamSpec*) {
    WithReceiver(source, [](Receiver& receiver) { receiver.stream().NameChanged(); });
  };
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
