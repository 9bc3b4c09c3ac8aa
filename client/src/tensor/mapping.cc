#include "tensorbroker/mapping.h"

#include "client/src/guard.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/storage.h"
#include "shm/format.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"

namespace tensorbroker {
namespace {

absl::Status CheckHasElements(const Mapping& mapping, const internal::Geometry& geometry) {
  if (!mapping) return internal::EmptyHandleError();
  return geometry.tiled ? internal::TiledError() : absl::OkStatus();
}

}  // namespace

absl::Status Mapping::Open(const internal::StorageRef& storage, size_t buffer, uint64_t offset,
                           uint64_t size, MapMode mode) {
  if (buffer == 0 && storage.IsPlain(mode != MapMode::kRead)) {
    *this = Mapping(storage, {storage.plain().data() + offset, size}, mode);
    return absl::OkStatus();
  }
  if (mode != MapMode::kRead && !storage->writable()) {
    return absl::PermissionDeniedError(
        "the memory is read-only through this handle; map it with kRead, or write to a Clone");
  }
  TB_ASSIGN_OR_RETURN(std::byte* const start, storage->BeginAccess(buffer, mode));
  storage_ = storage;
  access_ = {absl::Span<std::byte>(start + offset, size), start, buffer, mode};
  return absl::OkStatus();
}

absl::Status Mapping::Unmap() {
  const internal::StorageRef storage = std::move(storage_);
  if (!storage) return absl::OkStatus();
  access_.bytes = {};
  if (access_.buffer == kPlain) return absl::OkStatus();
  // What a forked child cannot use is its parent's to sync.
  if (internal::RefusalOf(internal::BufferOf{storage, access_.buffer}) != nullptr)
    return absl::OkStatus();
  return internal::Guard(
      [&] { return storage->EndAccessAt(access_.buffer_start, access_.buffer, access_.mode); });
}

absl::StatusOr<void*> TensorMapping::data(DType dtype) const {
  TB_RETURN_IF_ERROR(CheckType(dtype, 1, false));
  return data();
}

absl::StatusOr<std::byte*> TensorMapping::At(absl::Span<const int64_t> index) const {
  return internal::Guard([&]() -> absl::StatusOr<std::byte*> {
    TB_RETURN_IF_ERROR(CheckHasElements(*this, geometry_));
    bool inside = index.size() == geometry_.rank;
    for (size_t axis = 0; inside && axis < index.size(); ++axis) {
      inside = index[axis] >= 0 && index[axis] < geometry_.extent[axis];
    }
    if (!inside) {
      return absl::OutOfRangeError(Sprintf("index %s is outside shape %s",
                                           internal::FormatDims(index),
                                           internal::FormatDims(shape())));
    }
    return data() + internal::ByteOffset(dtype(), index, strides());
  });
}

absl::Status TensorMapping::CheckType(DType dtype, size_t alignment, bool writes) const {
  return internal::Guard([&]() -> absl::Status {
    TB_RETURN_IF_ERROR(CheckHasElements(*this, geometry_));
    if (dtype != geometry_.dtype) {
      return internal::Invalid("the elements are %s, not %s",
                               std::string(DTypeName(geometry_.dtype)),
                               std::string(DTypeName(dtype)));
    }
    if (writes && mode() == MapMode::kRead) {
      return absl::PermissionDeniedError(
          "the mapping is for reading; ask for a const type, or map it with kReadWrite");
    }
    auto address_bits = reinterpret_cast<uintptr_t>(data());
    for (size_t axis = 0; axis < geometry_.rank; ++axis) {
      if (geometry_.extent[axis] > 1) address_bits |= geometry_.stride[axis];
    }
    if (address_bits % alignment != 0) {
      return absl::FailedPreconditionError(Sprintf(
          "the tensor's offset or strides are not multiples of %d bytes, as its type needs; use "
          "CopyTo or Clone",
          alignment));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<size_t> TensorMapping::ContiguousCount() const {
  return internal::Guard([&]() -> absl::StatusOr<size_t> {
    if (!internal::IsDense(dtype(), shape(), strides())) {
      return absl::FailedPreconditionError(Sprintf(
          "%s with strides %s is not contiguous; follow its strides, or map its Contiguous()",
          internal::FormatType(dtype(), shape()), internal::FormatDims(strides())));
    }
    return internal::ElementCount(shape());
  });
}

}  // namespace tensorbroker
