// The plugin's entry point.

#include "client/gstreamer/element.h"

namespace {

gboolean RegisterElements(GstPlugin* plugin) {
  namespace gst = tensorbroker::gst;
  return gst_element_register(plugin, "tensorbrokersink", GST_RANK_NONE, gst::SinkType()) &&
         gst_element_register(plugin, "tensorbrokersrc", GST_RANK_NONE, gst::SourceType());
}

}  // namespace

#define PACKAGE "tensorbroker"
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, tensorbroker,
                  "Zero-copy media between processes, through tensorbrokerd", RegisterElements,
                  TENSORBROKER_VERSION, GST_LICENSE_UNKNOWN, PACKAGE, PACKAGE)
