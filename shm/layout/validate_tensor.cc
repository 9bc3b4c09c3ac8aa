#include <cmath>
#include <utility>

#include "shm/layout/arithmetic.h"
#include "shm/layout/validate.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {
namespace {

absl::Status CheckOneAnAxis(const char* field, size_t count, size_t rank) {
  if (count == 0 || count == rank) return absl::OkStatus();
  return Invalid("%s has %d entries for %d axes; give one an axis, or none", field, count, rank);
}

absl::Status CheckAxes(const TensorSpec& tensor) {
  TB_RETURN_IF_ERROR(CheckOneAnAxis("axes", tensor.axes.size(), tensor.shape.size()));
  for (Axis axis : tensor.axes) {
    if (axis > Axis::kC) return Invalid("axes has an unknown value");
  }
  return absl::OkStatus();
}

absl::Status CheckPadding(const TensorSpec& tensor) {
  if (tensor.padding.empty()) return absl::OkStatus();
  TB_RETURN_IF_ERROR(CheckOneAnAxis("padding", tensor.padding.size(), tensor.shape.size()));
  if (tensor.tiling) return Invalid("padding means nothing in a tiled tensor; leave it empty");
  for (const Padding& padding : tensor.padding) {
    for (int64_t side : {padding.before, padding.after}) {
      if (static_cast<uint64_t>(side) > kMaxBufferBytes) {
        return Invalid("padding of %d must be from 0 to %d", side, kMaxBufferBytes);
      }
    }
  }
  if (IsPacked(tensor.dtype) && tensor.padding.back().before % GroupSize(tensor.dtype) != 0) {
    return Invalid("padding before the last axis of %s must be a multiple of %d, and is %d",
                   std::string(DTypeName(tensor.dtype)), GroupSize(tensor.dtype),
                   tensor.padding.back().before);
  }
  return Annotate(CheckShape(tensor.dtype, PaddedShape(tensor)), "padding");
}

absl::Status CheckTiling(const TensorSpec& tensor) {
  const Tiling& tiling = *tensor.tiling;
  if (tiling.tag.empty()) return Invalid("tiling.tag is empty; name the scheme");
  TB_RETURN_IF_ERROR(Annotate(CheckShape(tensor.dtype, tiling.tile), "tiling.tile"));
  if (ElementCount(tiling.tile) == 0) {
    return Invalid("tiling.tile %s has an extent of 0", FormatDims(tiling.tile));
  }
  if (tensor.size == 0 && ElementCount(tensor.shape) != 0) {
    return Invalid("size is 0; a tiled tensor must give its stored size");
  }
  return absl::OkStatus();
}

absl::Status CompleteSize(TensorSpec& tensor) {
  const uint64_t needed = SpannedBytes(tensor.dtype, PaddedShape(tensor), tensor.strides);
  if (needed > kMaxBufferBytes) {
    return Invalid("strides %s make shape %s overflow the limit of %d bytes",
                   FormatDims(tensor.strides), FormatDims(tensor.shape), kMaxBufferBytes);
  }
  if (tensor.tiling) return CheckTiling(tensor);
  if (tensor.size == 0) tensor.size = needed;
  if (tensor.size < needed) {
    return Invalid("size is %d bytes, but %s with strides %s needs %d", tensor.size,
                   FormatType(tensor.dtype, tensor.shape), FormatDims(tensor.strides), needed);
  }
  return absl::OkStatus();
}

absl::Status CheckScaleCount(const TensorSpec& tensor) {
  const int axis = tensor.quantization.axis;
  const size_t count = tensor.quantization.scales.size();
  if (axis == -1) {
    if (count <= 1) return absl::OkStatus();
    return Invalid("quantization.scales has %d entries; give one, or set quantization.axis", count);
  }
  if (static_cast<size_t>(axis) >= tensor.shape.size()) {
    return Invalid("quantization.axis is %d, but the tensor has %d axes", axis,
                   tensor.shape.size());
  }
  if (std::cmp_not_equal(count, tensor.shape[axis])) {
    return Invalid("quantization.scales has %d entries, but axis %d has an extent of %d", count,
                   axis, tensor.shape[axis]);
  }
  return absl::OkStatus();
}

absl::Status CompleteQuantization(TensorSpec& tensor) {
  TB_RETURN_IF_ERROR(CheckScaleCount(tensor));
  auto& [scales, zero_points, axis] = tensor.quantization;
  if (zero_points.empty()) zero_points.resize(scales.size());
  if (zero_points.size() != scales.size()) {
    return Invalid("quantization.zero_points has %d entries for %d scales; give as many, or none",
                   zero_points.size(), scales.size());
  }
  for (double scale : scales) {
    if (!std::isfinite(scale) || scale <= 0) {
      return Invalid("quantization.scales has %g; each must be finite and positive", scale);
    }
  }
  const DType dtype = tensor.dtype;
  if (!scales.empty() &&
      (dtype == DType::kBool || dtype == DType::kComplex64 || dtype == DType::kComplex128)) {
    return Invalid("quantization does not apply to %s", std::string(DTypeName(dtype)));
  }
  return absl::OkStatus();
}

absl::Status CheckModelIndices(const TensorSpec& tensor) {
  const std::pair<const char*, int32_t> indices[] = {
      {"output_slot", tensor.output_slot},
      {"logical_index", tensor.logical_index},
      {"backend_output_index", tensor.backend_output_index},
      {"tensor_index", tensor.tensor_index},
      {"name_id", tensor.name_id},
      {"backend_name_id", tensor.backend_name_id},
      {"segment_name_id", tensor.segment_name_id}};
  for (const auto& [field, index] : indices) {
    if (index < -1) return Invalid("%s is %d; use -1 for unset", field, index);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CompleteTensor(TensorSpec& tensor) {
  if (BitsOf(tensor.dtype) == 0) {
    return Invalid("dtype is unset or unknown (%d)", static_cast<int>(tensor.dtype));
  }
  TB_RETURN_IF_ERROR(CheckShape(tensor.dtype, tensor.shape));
  TB_RETURN_IF_ERROR(CheckAxes(tensor));
  TB_RETURN_IF_ERROR(CheckPadding(tensor));
  if (tensor.strides.empty()) {
    const Dims strides = DenseStrides(tensor.dtype, PaddedShape(tensor));
    tensor.strides.assign(strides.begin(), strides.end());
  }
  TB_RETURN_IF_ERROR(CheckStrides(tensor.dtype, tensor.shape, tensor.strides));
  TB_RETURN_IF_ERROR(CompleteSize(tensor));
  TB_RETURN_IF_ERROR(CompleteQuantization(tensor));
  return CheckModelIndices(tensor);
}

}  // namespace tensorbroker::internal
