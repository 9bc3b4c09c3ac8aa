// Views and SetShape: arithmetic on a handle, which touches no memory.

#include <algorithm>
#include <bitset>

#include "client/src/guard.h"
#include "client/src/tensor/errors.h"
#include "shm/format.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"
#include "tensorbroker/tensor.h"

namespace tensorbroker {
namespace {

absl::Status PackedAxisError() {
  return absl::InvalidArgumentError(
      "a type of under 8 bits is packed along its last axis, so a view must keep that axis last "
      "and step by 1; a 4-bit one starts at an even index, and a 6-bit one takes whole fours");
}

}  // namespace

absl::Status Tensor::CheckViewable() const {
  if (!storage_) return internal::EmptyHandleError();
  return is_tiled() ? internal::TiledError() : absl::OkStatus();
}

// The caller has checked that the indices are inside the axis.
absl::Status Tensor::Narrow(size_t axis, int64_t start, int64_t count, int64_t step) {
  if (count == geometry_.extent[axis]) return absl::OkStatus();
  if (count <= 1) step = 1;
  const bool packed = internal::IsPacked(dtype()) && axis + 1 == rank();
  const int group = internal::GroupSize(dtype());
  if (packed && (start % group != 0 || step != 1 || (group == 4 && count % 4 != 0)))
    return PackedAxisError();
  geometry_.extent[axis] = count;
  // With no element there is no first one, and moving on could leave the buffer.
  if (std::ranges::count(shape(), 0) == 0) {
    offset_ += (packed ? internal::PackedBytes(dtype(), start) : start) * geometry_.stride[axis];
    geometry_.stride[axis] *= step;
  }
  if (std::cmp_equal(axis, scales_.axis)) {
    scales_.first += start * scales_.step;
    scales_.step *= step;
  }
  derived_ = true;
  capacity_ = 0;
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Tensor::View(const Patch& patch) const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    TB_RETURN_IF_ERROR(CheckViewable());
    TB_RETURN_IF_ERROR(patch.Check(shape()));
    Tensor view = *this;
    for (size_t axis = 0; axis < rank(); ++axis) {
      const int64_t start = patch.start[axis];
      TB_RETURN_IF_ERROR(view.Narrow(axis, start, patch.end[axis] - start, 1));
    }
    return view;
  });
}

absl::StatusOr<Tensor> Tensor::Slice(size_t axis, int64_t start, int64_t end, int64_t step) const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    TB_RETURN_IF_ERROR(CheckViewable());
    if (axis >= rank() || start < 0 || start > end || end > shape()[axis] || step < 1) {
      return absl::OutOfRangeError(
          Sprintf("shape %s has no slice from %d to %d by %d on axis %d; a slice needs 0 "
                  "<= start <= end <= "
                  "extent, and a positive step",
                  internal::FormatDims(shape()), start, end, step, axis));
    }
    Tensor view = *this;
    const int64_t count = start == end ? 0 : (end - start - 1) / step + 1;
    TB_RETURN_IF_ERROR(view.Narrow(axis, start, count, step));
    return view;
  });
}

absl::StatusOr<Tensor> Tensor::Select(size_t axis, int64_t index) const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    TB_RETURN_IF_ERROR(CheckViewable());
    if (axis >= rank() || index < 0 || index >= shape()[axis]) {
      return absl::OutOfRangeError(Sprintf("shape %s has no index %d on axis %d",
                                           internal::FormatDims(shape()), index, axis));
    }
    if (internal::IsPacked(dtype()) && axis + 1 == rank()) return PackedAxisError();
    Tensor view = *this;
    TB_RETURN_IF_ERROR(view.Narrow(axis, index, 1, 1));
    absl::InlinedVector<size_t, kMaxRank> kept;
    for (size_t other = 0; other < rank(); ++other) {
      if (other != axis) kept.push_back(other);
    }
    return view.WithAxes(kept);
  });
}

absl::StatusOr<Tensor> Tensor::Transpose(absl::Span<const size_t> order) const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    TB_RETURN_IF_ERROR(CheckViewable());
    std::bitset<kMaxRank> seen;
    for (size_t axis : order) {
      if (axis < rank()) seen.set(axis);
    }
    if (order.size() != rank() || seen.count() != rank()) {
      return internal::Invalid("the order must name each of the %d axes once", rank());
    }
    if (internal::IsPacked(dtype()) && rank() > 0 && order.back() + 1 != rank()) {
      return PackedAxisError();
    }
    return WithAxes(order);
  });
}

Tensor Tensor::WithAxes(absl::Span<const size_t> order) const {
  Tensor view = *this;
  view.geometry_.rank = static_cast<uint8_t>(order.size());
  view.scales_.axis = -1;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    view.geometry_.extent[axis] = geometry_.extent[order[axis]];
    view.geometry_.stride[axis] = geometry_.stride[order[axis]];
    view.axes_[axis] = axes_[order[axis]];
    if (std::cmp_equal(order[axis], scales_.axis)) view.scales_.axis = static_cast<int>(axis);
  }
  view.derived_ = true;
  view.capacity_ = 0;
  return view;
}

// For reading and clearing only: its scales do not cover the padding.
Tensor Tensor::WithPadding() const {
  Tensor padded = *this;
  if (derived_ || origin().padding.empty()) return padded;
  std::ranges::copy(internal::PaddedShape(*origin_), padded.geometry_.extent.begin());
  padded.offset_ = origin_->offset;
  padded.derived_ = true;
  return padded;
}

absl::StatusOr<TensorMapping> Tensor::MapPatch(const Patch& patch, MapMode mode) const {
  TB_ASSIGN_OR_RETURN(const Tensor view, View(patch));
  return view.Map(mode);
}

uint64_t Tensor::capacity() const {
  if (!storage_ || derived_ || origin_->view) return std::max(capacity_, byte_size());
  return origin_->offset + origin_->size - offset_;
}

absl::Status Tensor::SetShape(absl::Span<const int64_t> shape) {
  return internal::Guard([&]() -> absl::Status {
    TB_RETURN_IF_ERROR(CheckViewable());
    TB_RETURN_IF_ERROR(internal::CheckShape(dtype(), shape));
    if (!is_contiguous()) {
      return absl::FailedPreconditionError(
          "SetShape needs a contiguous tensor, since memory never moves; use it on Contiguous()");
    }
    const uint64_t room = capacity();
    if (const uint64_t needed = internal::DenseBytes(dtype(), shape); needed > room) {
      return absl::OutOfRangeError(Sprintf(
          "%s needs %d bytes and the tensor has room for %d; create it with a larger `size`",
          internal::FormatType(dtype(), shape), needed, room));
    }
    const int scaled = scales_.axis;
    if (scaled != -1 && (shape.size() != rank() || shape[scaled] != geometry_.extent[scaled])) {
      return internal::Invalid("axis %d has a scale an index, so its extent and the rank must stay",
                               scaled);
    }
    internal::Geometry reshaped = {.dtype = dtype(), .rank = static_cast<uint8_t>(shape.size())};
    std::ranges::copy(shape, reshaped.extent.begin());
    std::ranges::copy(internal::DenseStrides(dtype(), shape), reshaped.stride.begin());
    has_axes_ = has_axes_ && reshaped.rank == rank();
    geometry_ = reshaped;
    capacity_ = room;
    derived_ = true;
    return absl::OkStatus();
  });
}

}  // namespace tensorbroker
