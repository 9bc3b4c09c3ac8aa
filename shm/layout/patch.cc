#include "tensorbroker/patch.h"

#include <limits>

#include "shm/format.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"

namespace tensorbroker {

using internal::FormatDims;
using internal::Invalid;

absl::Status Patch::Check(absl::Span<const int64_t> shape) const {
  if (start.size() != shape.size() || end.size() != shape.size()) {
    return Invalid("the patch from %s to %s needs one start and one end for each axis of %s",
                   FormatDims(start), FormatDims(end), FormatDims(shape));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (start[axis] < 0 || start[axis] >= end[axis] || end[axis] > shape[axis]) {
      return absl::OutOfRangeError(
          Sprintf("a patch needs 0 <= start < end <= %d on axis %d, and has %d and %d", shape[axis],
                  axis, start[axis], end[axis]));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Patch::Count() const {
  TB_RETURN_IF_ERROR(Check(end));
  int64_t count = 1;
  for (size_t axis = 0; axis < end.size(); ++axis) {
    if (__builtin_mul_overflow(count, end[axis] - start[axis], &count)) {
      return Invalid("the count of the patch from %s to %s overflows", FormatDims(start),
                     FormatDims(end));
    }
  }
  return count;
}

absl::StatusOr<Dims> Patch::IndexOf(int64_t n) const {
  TB_ASSIGN_OR_RETURN(const int64_t count, Count());
  if (n < 0 || n >= count) {
    return absl::OutOfRangeError(
        Sprintf("there is no element number %d in a patch of %d", n, count));
  }
  Dims index = start;
  for (size_t axis = index.size(); axis-- > 0;) {
    const int64_t extent = end[axis] - start[axis];
    index[axis] += n % extent;
    n /= extent;
  }
  return index;
}

absl::StatusOr<Patch::Offsets> Patch::OffsetsOf(int64_t n, absl::Span<const int64_t> tensor_strides,
                                                absl::Span<const int64_t> patch_strides) const {
  TB_ASSIGN_OR_RETURN(Dims index, IndexOf(n));
  TB_RETURN_IF_ERROR(internal::CheckStrides(DType::kUint8, end, tensor_strides));
  TB_RETURN_IF_ERROR(internal::CheckStrides(DType::kUint8, end, patch_strides));
  const uint64_t in_tensor = internal::ByteOffset(DType::kUint8, index, tensor_strides);
  for (size_t axis = 0; axis < index.size(); ++axis) index[axis] -= start[axis];
  const uint64_t in_patch = internal::ByteOffset(DType::kUint8, index, patch_strides);
  if (std::max(in_tensor, in_patch) > std::numeric_limits<int64_t>::max()) {
    return Invalid("the offset of element number %d overflows", n);
  }
  return Offsets{static_cast<int64_t>(in_tensor), static_cast<int64_t>(in_patch)};
}

}  // namespace tensorbroker
