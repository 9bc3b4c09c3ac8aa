#include "client/gstreamer/analytics.h"

namespace tensorbroker::gst {

void ReadAnalytics(GstBuffer* /*buffer*/, std::vector<RegionOfInterest>& /*regions*/) {}

absl::Status AddAnalytics(GstBuffer* /*buffer*/, const RegionOfInterest& /*region*/,
                          GQuark /*label*/) {
  return absl::OkStatus();
}

}  // namespace tensorbroker::gst
