// Owners for GStreamer's and GLib's pointers.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_REF_H_
#define TENSORBROKER_CLIENT_GSTREAMER_REF_H_

#include <gst/gst.h>

#include <memory>
#include <string>

namespace tensorbroker::gst {

struct Unref {
  void operator()(GstBuffer* buffer) const { gst_buffer_unref(buffer); }
  void operator()(GstCaps* caps) const { gst_caps_unref(caps); }
  void operator()(GstMessage* message) const { gst_message_unref(message); }
  void operator()(GstQuery* query) const { gst_query_unref(query); }
  void operator()(GstSample* sample) const { gst_sample_unref(sample); }
  void operator()(GstStructure* structure) const { gst_structure_free(structure); }
  void operator()(GstBufferPool* pool) const { gst_object_unref(pool); }
  void operator()(GstBus* bus) const { gst_object_unref(bus); }
  void operator()(GstElement* element) const { gst_object_unref(element); }
  void operator()(GstClock* clock) const { gst_object_unref(clock); }
  void operator()(GstIterator* iterator) const { gst_iterator_free(iterator); }
};

template <typename T>
using Ref = std::unique_ptr<T, Unref>;

// Frees `text`, which may be null.
inline std::string TakeString(gchar* text) {
  std::string copy = text == nullptr ? "" : text;
  g_free(text);
  return copy;
}

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_REF_H_
