// Whether the parts of a layout, each valid alone, agree on where a tensor's bytes are.

#include "shm/layout/overlap.h"
#include "shm/layout/validate.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/image.h"

namespace tensorbroker::internal {
namespace {

absl::Status CheckInSegment(const TensorSpec& tensor, const SegmentSpec* segment) {
  if (segment == nullptr) {
    return Invalid("segment_name is %s, and the layout has no such segment",
                   Quote(tensor.segment_name));
  }
  if (LiesIn(tensor, *segment)) return absl::OkStatus();
  return Invalid(
      "offset %d + size %d in buffer %d leaves its segment %s, which is offset %d + size %d in "
      "buffer %d",
      tensor.offset, tensor.size, tensor.buffer, Quote(segment->name), segment->offset,
      segment->size, segment->buffer);
}

absl::Status CheckRoomForPadding(const TensorSpec& tensor) {
  if (tensor.padding.empty() || AxesNest(tensor.dtype, PaddedShape(tensor), tensor.strides) ||
      !AxesNest(tensor.dtype, tensor.shape, tensor.strides)) {
    return absl::OkStatus();
  }
  return Invalid("strides %s leave no room for the padding, with which the shape is %s",
                 FormatDims(tensor.strides), FormatDims(PaddedShape(tensor)));
}

// A tiled plane can lie anywhere: some schemes weave their planes together.
absl::Status CheckPlane(const TensorSpec& plane, absl::Span<const TensorSpec> earlier) {
  if (plane.tiling) return absl::OkStatus();
  if (!AxesNest(plane.dtype, plane.shape, plane.strides)) {
    return Invalid("strides %s make the rows or pixels of the plane %s overlap",
                   FormatDims(plane.strides), FormatType(plane.dtype, plane.shape));
  }
  for (const TensorSpec& other : earlier) {
    if (other.view || other.tiling || !ElementsOverlap(other, plane)) continue;
    return Invalid(
        "offset %d makes this plane overlap plane %d, which has %d rows %d bytes apart from offset "
        "%d; work out offsets from the row strides, and not from the width",
        plane.offset, &other - earlier.data(), other.shape[0], other.strides[0], other.offset);
  }
  return absl::OkStatus();
}

}  // namespace

bool LiesIn(const TensorSpec& tensor, const SegmentSpec& segment) {
  return tensor.buffer == segment.buffer && tensor.offset >= segment.offset &&
         SaturatingAdd(tensor.offset, tensor.size) <= SaturatingAdd(segment.offset, segment.size);
}

absl::Status CheckAgreement(const LayoutSpec& spec, size_t index, const SegmentSpec* segment) {
  const TensorSpec& tensor = spec.tensors[index];
  if (tensor.view) return absl::OkStatus();
  if (spec.image && index < PlaneCount(spec.image->format)) {
    TB_RETURN_IF_ERROR(CheckPlane(tensor, absl::MakeConstSpan(spec.tensors).first(index)));
  }
  // With no segments, the name only says where the tensor came from, as in a clone.
  if (!tensor.segment_name.empty() && !spec.segments.empty() && tensor.size != 0) {
    TB_RETURN_IF_ERROR(CheckInSegment(tensor, segment));
  }
  return CheckRoomForPadding(tensor);
}

}  // namespace tensorbroker::internal
