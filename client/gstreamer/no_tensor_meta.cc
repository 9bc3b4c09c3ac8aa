#include "client/gstreamer/analytics.h"

namespace tensorbroker::gst {

absl::StatusOr<std::vector<Tensor>> ReadTensorMetas(GstBuffer* /*buffer*/,
                                                    const TensorSet& /*beside*/) {
  return std::vector<Tensor>();
}

absl::Status AddTensorMeta(GstBuffer* /*buffer*/, const std::shared_ptr<Slot>& /*slot*/) {
  return absl::OkStatus();
}

}  // namespace tensorbroker::gst
