// GStreamer's analytics meta, since 1.24, and its tensor meta, since 1.26. A plugin that is built
// without those has functions that find and add nothing.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_ANALYTICS_H_
#define TENSORBROKER_CLIENT_GSTREAMER_ANALYTICS_H_

#include <gst/gst.h>

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "client/gstreamer/memory.h"
#include "tensorbroker/frame_metadata.h"

namespace tensorbroker::gst {

// Adds a region for each detection, and for each classification of the whole picture, unless it is
// one that AddAnalytics made of a region that is there. A tracker's id becomes the region's, and
// each class a param.
void ReadAnalytics(GstBuffer* buffer, std::vector<RegionOfInterest>& regions);
absl::Status AddAnalytics(GstBuffer* buffer, const RegionOfInterest& region, GQuark label);

// The tensors of its tensor metas, with no copy, but for those that AddTensorMeta made of `beside`.
absl::StatusOr<std::vector<Tensor>> ReadTensorMetas(GstBuffer* buffer, const TensorSet& beside);
// For the tensors beside the slot's picture that are dense, and of a type that GStreamer has.
absl::Status AddTensorMeta(GstBuffer* buffer, const std::shared_ptr<Slot>& slot);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_ANALYTICS_H_
