#include "client/gstreamer/element.h"

#include "shm/text.h"

namespace tensorbroker::gst {
namespace {

constexpr auto kFollowed = static_cast<GParamFlags>(G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS |
                                                    GST_PARAM_MUTABLE_PLAYING);

// A value that was set hangs on its object, under the property's name.
void StoreProperty(GObject* object, guint /*id*/, const GValue* value, GParamSpec* spec) {
  GST_OBJECT_LOCK(object);
  g_object_set_qdata_full(object, g_param_spec_get_name_quark(spec),
                          g_boxed_copy(G_TYPE_VALUE, value),
                          [](gpointer stored) { g_boxed_free(G_TYPE_VALUE, stored); });
  GST_OBJECT_UNLOCK(object);
}

void LoadProperty(GObject* object, guint /*id*/, GValue* value, GParamSpec* spec) {
  GST_OBJECT_LOCK(object);
  const auto* stored =
      static_cast<const GValue*>(g_object_get_qdata(object, g_param_spec_get_name_quark(spec)));
  g_value_copy(stored != nullptr ? stored : g_param_spec_get_default_value(spec), value);
  GST_OBJECT_UNLOCK(object);
}

void Post(GstElement* element, GstMessageType type, GQuark domain, int code,
          const std::string& text) {
  const std::string stream = Escape(TextProperty(element, "stream"));
  gst_element_message_full(element, type, domain, code,
                           g_strdup_printf("stream \"%s\": %s", stream.c_str(), text.c_str()),
                           nullptr, "", "", 0);
}

}  // namespace

void SetUpClass(GstElementClass* element, GstPadDirection pad,
                std::initializer_list<GParamSpec*> own) {
  gst_element_class_add_pad_template(
      element,
      gst_pad_template_new(pad == GST_PAD_SRC ? "src" : "sink", pad, GST_PAD_ALWAYS, GST_CAPS_ANY));
  GObjectClass* const object = G_OBJECT_CLASS(element);
  object->set_property = StoreProperty;
  object->get_property = LoadProperty;
  const std::initializer_list<GParamSpec*> common = {
      g_param_spec_string("stream", "Stream", "The stream's name", nullptr,
                          pad == GST_PAD_SRC ? kFollowed : kPropertyFlags),
      g_param_spec_string("runtime-dir", "Runtime directory",
                          "The daemon's directory; else $TENSORBROKER_DIR, else /run/tensorbroker",
                          nullptr, kPropertyFlags),
      g_param_spec_uint("daemon-timeout", "Daemon timeout",
                        "How many milliseconds to wait for the daemon", 1, G_MAXUINT,
                        absl::ToInt64Milliseconds(ConnectOptions().timeout), kPropertyFlags),
      g_param_spec_boolean("allow-copy", "Allow copy",
                           "Copy frames, with one warning, where there is no other way; else fail",
                           TRUE, kPropertyFlags)};
  guint id = 0;
  for (const auto& specs : {common, own}) {
    for (GParamSpec* spec : specs) g_object_class_install_property(object, ++id, spec);
  }
}

ConnectOptions ConnectOptionsOf(GstElement* element) {
  return {.runtime_dir = TextProperty(element, "runtime-dir"),
          .timeout = absl::Milliseconds(Property<guint>(element, "daemon-timeout"))};
}

Ref<GstElement> TopLevelOf(GstElement* element) {
  Ref<GstElement> top(GST_ELEMENT(gst_object_ref(element)));
  while (GstObject* const parent = gst_element_get_parent(top.get()))
    top.reset(GST_ELEMENT(parent));
  return top;
}

bool HasBeenSet(GstElement* element, const char* name) {
  return g_object_get_data(G_OBJECT(element), name) != nullptr;
}

absl::Status CheckStreamName(GstElement* element) {
  if (!TextProperty(element, "stream").empty()) return absl::OkStatus();
  return absl::InvalidArgumentError("the name is empty; set stream=NAME");
}

bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsAborted(status) || absl::IsCancelled(status);
}

void Warn(GstElement* element, const std::string& text) {
  Post(element, GST_MESSAGE_WARNING, GST_STREAM_ERROR, GST_STREAM_ERROR_FAILED, text);
}

GstFlowReturn Fail(GstElement* element, const absl::Status& status) {
  GstResourceError code = GST_RESOURCE_ERROR_FAILED;
  if (absl::IsInvalidArgument(status)) code = GST_RESOURCE_ERROR_SETTINGS;
  if (absl::IsUnavailable(status)) code = GST_RESOURCE_ERROR_NOT_FOUND;
  if (absl::IsAlreadyExists(status)) code = GST_RESOURCE_ERROR_BUSY;
  if (absl::IsResourceExhausted(status)) code = GST_RESOURCE_ERROR_NO_SPACE_LEFT;
  if (absl::IsPermissionDenied(status)) code = GST_RESOURCE_ERROR_NOT_AUTHORIZED;
  Post(element, GST_MESSAGE_ERROR, GST_RESOURCE_ERROR, code, std::string(status.message()));
  return GST_FLOW_ERROR;
}

absl::Status CopyPolicy::Permit(std::string_view cause) {
  if (allowed_) warning_.Post(element_, "copying frames: " + std::string(cause));
  return PermitQuietly(cause);
}

absl::Status CopyPolicy::PermitQuietly(std::string_view cause) const {
  if (allowed_) return absl::OkStatus();
  return absl::FailedPreconditionError("allow-copy is false, and a frame needs a copy: " +
                                       std::string(cause));
}

}  // namespace tensorbroker::gst
