// The parts of Layout::Create. Each error starts with the name of the field.

#ifndef TENSORBROKER_SHM_LAYOUT_VALIDATE_H_
#define TENSORBROKER_SHM_LAYOUT_VALIDATE_H_

#include "absl/status/status.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::internal {

absl::Status CheckEntryCounts(size_t tensors, size_t buffers, size_t segments, size_t names);

// Checks all that does not depend on the rest of the layout, and fills in the strides, the size
// and the zero points.
absl::Status CompleteTensor(TensorSpec& tensor);

// Checks that `tensors` are the planes of `image`.
absl::Status CheckImage(const ImageTag& image, absl::Span<const TensorSpec> tensors);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_LAYOUT_VALIDATE_H_
