#include "shm/layout/arithmetic.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::internal {

Dims UnitShape(DType dtype, DimSpan shape) {
  Dims units(shape.begin(), shape.end());
  if (IsPacked(dtype) && !units.empty())
    units.back() =
        PackedBytes(dtype, shape.back()) + (shape.back() % GroupSize(dtype) != 0 ? 1 : 0);
  return units;
}

uint64_t ElementCount(DimSpan shape) {
  uint64_t count = 1;
  for (int64_t extent : shape) count = SaturatingMultiply(count, extent);
  return count;
}

uint64_t DenseBytes(DType dtype, DimSpan shape) {
  return SaturatingMultiply(ElementCount(UnitShape(dtype, shape)), UnitBytes(dtype));
}

Dims DenseStrides(DType dtype, DimSpan shape) {
  Dims strides = UnitShape(dtype, shape);
  int64_t stride = UnitBytes(dtype);
  for (size_t axis = strides.size(); axis-- > 0;) {
    const int64_t units = std::max<int64_t>(strides[axis], 1);
    strides[axis] = stride;
    stride *= units;
  }
  return strides;
}

bool IsDense(DType dtype, DimSpan shape, DimSpan strides) {
  if (ElementCount(shape) == 0) return true;
  const Dims dense = DenseStrides(dtype, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

uint64_t SpannedBytes(DType dtype, DimSpan shape, DimSpan strides) {
  Dims last(shape.begin(), shape.end());
  for (int64_t& index : last) {
    if (index-- == 0) return 0;
  }
  return SaturatingAdd(ByteOffset(dtype, last, strides), UnitBytes(dtype));
}

uint64_t ByteOffset(DType dtype, DimSpan index, DimSpan strides) {
  uint64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const bool packed = IsPacked(dtype) && axis + 1 == index.size();
    const int64_t units = packed ? PackedBytes(dtype, index[axis]) : index[axis];
    offset = SaturatingAdd(offset, SaturatingMultiply(units, strides[axis]));
  }
  return offset;
}

Dims PaddedShape(const TensorSpec& tensor) {
  Dims shape(tensor.shape.begin(), tensor.shape.end());
  for (size_t axis = 0; axis < tensor.padding.size(); ++axis) {
    shape[axis] += tensor.padding[axis].before + tensor.padding[axis].after;
  }
  return shape;
}

uint64_t LeadingPaddingBytes(const TensorSpec& tensor) {
  if (tensor.padding.empty() || ElementCount(tensor.shape) == 0) return 0;
  Dims first;
  for (const Padding& padding : tensor.padding) first.push_back(padding.before);
  return ByteOffset(tensor.dtype, first, tensor.strides);
}

absl::Status CheckShape(DType dtype, DimSpan shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("shape has %d axes, and the limit is %d", shape.size(), kMaxRank);
  }
  // An empty axis counts as 1, or it would hide an overflow in the other axes' strides.
  Dims extents;
  for (int64_t extent : shape) {
    if (extent < 0) return Invalid("shape %s has a negative extent", FormatDims(shape));
    extents.push_back(std::max<int64_t>(extent, 1));
  }
  if (GroupSize(dtype) == 4 && (shape.empty() || shape.back() % 4 != 0)) {
    return Invalid("the last axis of %s must be a multiple of 4, which fills three bytes",
                   FormatType(dtype, shape));
  }
  if (DenseBytes(dtype, extents) > kMaxBufferBytes) {
    return Invalid("shape %s overflows the limit of %d bytes", FormatType(dtype, shape),
                   kMaxBufferBytes);
  }
  return absl::OkStatus();
}

absl::Status CheckStrides(DType dtype, DimSpan shape, DimSpan strides) {
  if (strides.size() != shape.size()) {
    return Invalid("strides has %d entries for %d axes; give one an axis, or none", strides.size(),
                   shape.size());
  }
  for (int64_t stride : strides) {
    if (stride < 0 || static_cast<uint64_t>(stride) > kMaxBufferBytes) {
      return Invalid("strides %s must each be from 0 to %d bytes", FormatDims(strides),
                     kMaxBufferBytes);
    }
  }
  if (IsPacked(dtype) && !strides.empty() && strides.back() != 1) {
    return Invalid(
        "strides %s must end in 1, since a type of under 8 bits is packed along its last axis",
        FormatDims(strides));
  }
  return absl::OkStatus();
}

std::string FormatDims(DimSpan dims) { return absl::StrCat("[", absl::StrJoin(dims, ","), "]"); }

std::string FormatType(DType dtype, DimSpan shape) {
  return std::string(DTypeName(dtype)) + FormatDims(shape);
}

}  // namespace tensorbroker::internal
