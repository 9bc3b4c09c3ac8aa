// What the two elements have in common: properties, messages and the connection.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_ELEMENT_H_
#define TENSORBROKER_CLIENT_GSTREAMER_ELEMENT_H_

#include <gst/gst.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "client/gstreamer/ref.h"
#include "tensorbroker/client.h"
#include "tensorbroker/interrupt.h"

namespace tensorbroker::gst {

GType SinkType();
GType SourceType();

// After a call has failed for want of a daemon.
inline constexpr absl::Duration kRetryPause = absl::Milliseconds(50);

// Every property is read when its element starts, and the source follows `stream` after that.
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

// The outermost bin that contains the element, or the element itself if it has no parent.
Ref<GstElement> TopLevelOf(GstElement* element);

// Whether the application has set the property `name`.
bool HasBeenSet(GstElement* element, const char* name);

ConnectOptions ConnectOptionsOf(GstElement* element);
absl::Status CheckStreamName(GstElement* element);

// Whether a call failed only for want of the daemon or the publisher, and may work later.
bool IsTransient(const absl::Status& status);

// Messages on the bus, which name the stream. Fail gives GST_FLOW_ERROR.
void Warn(GstElement* element, const std::string& text);
GstFlowReturn Fail(GstElement* element, const absl::Status& status);

// A warning that would otherwise come with every frame.
class OneWarning {
 public:
  void Post(GstElement* element, const std::string& text) {
    if (!std::exchange(posted_, true)) Warn(element, text);
  }

 private:
  bool posted_ = false;
};

// The element's `allow-copy` property.
class CopyPolicy {
 public:
  explicit CopyPolicy(GstElement* element)
      : element_(element), allowed_(Property<gboolean>(element, "allow-copy")) {}

  bool allowed() const { return allowed_; }

  // Call one of these before each copy; it fails if copies are not allowed. Permit also posts a
  // warning, the first time.
  absl::Status Permit(std::string_view cause);
  absl::Status PermitQuietly(std::string_view cause) const;

 private:
  GstElement* element_;
  bool allowed_;
  OneWarning warning_;
};

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_ELEMENT_H_
