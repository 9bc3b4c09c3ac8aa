// What the two elements have in common: properties, messages and the connection.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_ELEMENT_H_
#define TENSORBROKER_CLIENT_GSTREAMER_ELEMENT_H_

#include <gst/gst.h>

#include <initializer_list>
#include <string>

#include "absl/status/statusor.h"
#include "client/gstreamer/ref.h"
#include "tensorbroker/client.h"

namespace tensorbroker::gst {

GType SinkType();
GType SourceType();

// How long one wait lasts before its caller looks whether the pipeline is flushing.
inline constexpr absl::Duration kWaitSlice = absl::Milliseconds(50);

// Every property is read when its element starts.
inline constexpr auto kPropertyFlags =
    static_cast<GParamFlags>(G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY);

// Gives the class its pad, the common properties and `own`, and a place to keep their values.
void SetUpClass(GstElementClass* element, GstPadDirection pad,
                std::initializer_list<GParamSpec*> own);

// T is the property's own C type.
template <typename T>
T Property(GstElement* element, const char* name) {
  T value = {};
  g_object_get(element, name, &value, nullptr);
  return value;
}

inline std::string TextProperty(GstElement* element, const char* name) {
  return TakeString(Property<gchar*>(element, name));
}

ConnectOptions ConnectOptionsOf(GstElement* element);

// Refuses an element with no stream name.
absl::StatusOr<Client> ConnectElement(GstElement* element);

// Waits only briefly.
bool DaemonAnswers(ConnectOptions daemon);

// Messages on the bus, which name the stream. Fail gives GST_FLOW_ERROR.
void Warn(GstElement* element, const std::string& text);
GstFlowReturn Fail(GstElement* element, const absl::Status& status);

// The element's `allow-copy` property.
class CopyPolicy {
 public:
  explicit CopyPolicy(GstElement* element)
      : element_(element), allowed_(Property<gboolean>(element, "allow-copy")) {}

  bool allowed() const { return allowed_; }

  // Call it before each copy. It warns the first time, or refuses.
  absl::Status Permit(const char* cause);

 private:
  GstElement* element_;
  bool allowed_;
  bool warned_ = false;
};

// How long the element's pipeline has been playing, or 0.
GstClockTime RunningTime(GstElement* element);

// Marks the GstReferenceTimestampMeta that holds Frame::timestamp_ns.
GstCaps* MonotonicReference();

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_ELEMENT_H_
