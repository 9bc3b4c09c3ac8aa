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

// Checks that `tensors` start with the planes of `image`.
absl::Status CheckImage(const ImageTag& image, absl::Span<const TensorSpec> tensors);

bool LiesIn(const TensorSpec& tensor, const SegmentSpec& segment);

// Checks tensor number `index` of an otherwise valid layout against its padding, the planes before
// it, and `segment`, which is the one that it names or null. A view may lie anywhere.
absl::Status CheckAgreement(const LayoutSpec& spec, size_t index, const SegmentSpec* segment);

// Layout::Create for a layout that was stored. Release 0.2.0 had no CheckAgreement, so a tensor
// that fails it becomes a view. The result is then valid wherever it goes next.
absl::StatusOr<Layout> CreateStoredLayout(LayoutSpec spec);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_LAYOUT_VALIDATE_H_
