// GStreamer samples as tensors, with no copy. Link tensorbroker::gstreamer, and call gst_init.
//
// The result has kind kGstSample and a reference of its own to the sample, which holder() points
// to and which goes with the last handle, view or mapping. It is read-only, since others may share
// the sample's buffer. These calls need no daemon and do not block. Any thread may make them.

#ifndef TENSORBROKER_GSTREAMER_H_
#define TENSORBROKER_GSTREAMER_H_

#include <gst/gst.h>

#include "absl/status/statusor.h"
#include "tensorbroker/export.h"
#include "tensorbroker/tensor.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker {

// Raw video in a format of image.h, with the strides and offsets of its GstVideoMeta if it has one.
// Each GstMemory is one buffer of the set.
TENSORBROKER_EXPORT absl::StatusOr<TensorSet> WrapSample(GstSample* sample);

// Any sample, whatever its caps, as the tensor that `spec` describes. `spec.buffer` picks the
// GstMemory.
TENSORBROKER_EXPORT absl::StatusOr<Tensor> WrapSample(GstSample* sample, TensorSpec spec);

}  // namespace tensorbroker

#endif  // TENSORBROKER_GSTREAMER_H_
