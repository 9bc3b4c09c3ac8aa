// Copying, cloning and clearing.

#include <algorithm>
#include <cstring>

#include "client/src/guard.h"
#include "client/src/tensor/clone.h"
#include "client/src/tensor/device_memory.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/strided.h"
#include "client/src/tensor/view_storage.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

using internal::DimSpan;
using internal::FormatType;

// Elements of `like`'s type and shape, whose bounds are checked.
absl::Status CopyMapped(const Tensor& like, const std::byte* from, DimSpan from_strides,
                        std::byte* to, DimSpan to_strides) {
  const DType dtype = like.dtype();
  const DimSpan shape = like.shape();
  if (!internal::Overlap({from, internal::SpannedBytes(dtype, shape, from_strides)},
                         {to, internal::SpannedBytes(dtype, shape, to_strides)})) {
    internal::CopyElements(dtype, shape, from, from_strides, to, to_strides);
    return absl::OkStatus();
  }
  TB_ASSIGN_OR_RETURN(const Tensor between,
                      Tensor::CreateLocal({.dtype = dtype, .shape = {shape.begin(), shape.end()}}));
  TB_ASSIGN_OR_RETURN(const TensorMapping staged, between.Map(MapMode::kReadWrite));
  internal::CopyElements(dtype, shape, from, from_strides, staged.data(), staged.strides());
  internal::CopyElements(dtype, shape, staged.data(), staged.strides(), to, to_strides);
  return absl::OkStatus();
}

// The strides of the caller's memory, once that is known to have room for `tensor`.
absl::StatusOr<Dims> CallerStrides(const Tensor& tensor, const void* data, size_t size,
                                   DimSpan given) {
  Dims strides = given.empty() ? internal::DenseStrides(tensor.dtype(), tensor.shape())
                               : Dims(given.begin(), given.end());
  TB_RETURN_IF_ERROR(internal::CheckStrides(tensor.dtype(), tensor.shape(), strides));
  const uint64_t needed = internal::SpannedBytes(tensor.dtype(), tensor.shape(), strides);
  if (data == nullptr) size = 0;
  if (size < needed) {
    return internal::Invalid("the caller's memory has %d bytes, but %s with strides %s needs %d",
                             size, FormatType(tensor.dtype(), tensor.shape()),
                             internal::FormatDims(strides), needed);
  }
  return strides;
}

absl::Status CheckCopyable(const Tensor& from, const Tensor& to) {
  if (!from || !to) return internal::EmptyHandleError();
  if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
    return internal::Invalid("cannot copy %s to %s; a copy needs the same type and shape",
                             FormatType(from.dtype(), from.shape()),
                             FormatType(to.dtype(), to.shape()));
  }
  if (!from.is_tiled() && !to.is_tiled()) return absl::OkStatus();
  const bool alike = from.spec().tiling == to.spec().tiling && from.strides() == to.strides() &&
                     from.byte_size() == to.byte_size();
  return alike ? absl::OkStatus() : internal::TiledError();
}

// The two have one size.
absl::Status CopyBytes(Mapping& from, Mapping& to) {
  if (to.size() != 0) std::memmove(to.data(), from.data(), to.size());
  return internal::UnmapBoth(from, to);
}

absl::Status ZeroBytes(Mapping mapping) {
  if (mapping.size() != 0) std::memset(mapping.data(), 0, mapping.size());
  return mapping.Unmap();
}

absl::Status ZeroOnDevice(const internal::Storage& storage, const internal::DeviceMemory& device,
                          uint64_t offset, uint64_t size) {
  return storage.writable() ? device.Zero(offset, size) : internal::ReadOnlyError();
}

// The caller's memory, as a tensor with the type and shape of `like`.
absl::StatusOr<Tensor> WrapCallers(const Tensor& like, const void* data, size_t size,
                                   const Dims& strides) {
  return Tensor::Wrap({.dtype = like.dtype(),
                       .shape = {like.shape().begin(), like.shape().end()},
                       .strides = {strides.begin(), strides.end()},
                       .size = internal::SpannedBytes(like.dtype(), like.shape(), strides)},
                      {.data = const_cast<void*>(data), .size = size});
}

// Makes it the description of a copy that has no gaps, and comes next in the first buffer.
void MakeDense(TensorSpec& spec) {
  spec.offset = kNextOffset;
  spec.buffer = 0;
  spec.view = false;
  if (spec.tiling) return;
  spec.strides.clear();
  spec.padding.clear();
  spec.size = 0;
}

absl::StatusOr<Layout> DenseLayoutOf(const Layout& layout) {
  LayoutSpec dense = layout.spec();
  dense.buffers.resize(1);
  dense.buffers.front().size = 0;
  dense.segments.clear();
  std::ranges::for_each(dense.tensors, MakeDense);
  return Layout::Create(std::move(dense));
}

// The memory for a copy of `source`, with its story.
absl::StatusOr<TensorSet> AllocateFor(const TensorSet& source, const Layout& layout,
                                      internal::Allocate allocate) {
  TB_ASSIGN_OR_RETURN(internal::StorageRef storage, allocate(layout));
  const internal::FrameFacts* const facts = source.storage()->facts();
  if (facts == nullptr) return TensorSet(std::move(storage));
  return TensorSet(
      internal::ViewStorage::WithStory(storage, std::make_shared<internal::Story>(*facts)));
}

absl::StatusOr<Tensor> CloneInBuffer(const Tensor& source, const BufferSpec& buffer,
                                     internal::Allocate allocate) {
  if (!source) return internal::EmptyHandleError();
  const Layout own = source.layout();
  LayoutSpec dense = {.tensors = {source.spec()},
                      .buffers = {buffer},
                      .image = own.image(),
                      .name_table = own.spec().name_table};
  MakeDense(dense.tensors[0]);
  TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(std::move(dense)));
  TB_ASSIGN_OR_RETURN(const TensorSet memory,
                      AllocateFor(internal::WithOwnStory(source), layout, allocate));
  TB_ASSIGN_OR_RETURN(Tensor clone, memory.tensor());
  TB_RETURN_IF_ERROR(clone.CopyFrom(source));
  return clone;
}

BufferSpec UnsizedBufferOf(const Tensor& tensor) {
  BufferSpec buffer = tensor.buffer();
  buffer.size = 0;
  return buffer;
}

auto BesideStorage(const internal::StorageRef& storage) {
  return [&storage](const Layout& layout) { return storage->AllocateSibling(layout); };
}

}  // namespace

absl::Status Tensor::CopyFrom(const Tensor& source) const {
  return internal::Guard(*this, source, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(CheckCopyable(source, *this));
    TB_ASSIGN_OR_RETURN(const auto* const theirs, source.storage_->Device(source.origin_->buffer));
    TB_ASSIGN_OR_RETURN(const auto* const ours, storage_->Device(origin_->buffer));
    if (theirs != nullptr || ours != nullptr)
      return writable() ? internal::CopyWithDevice(source, *this) : internal::ReadOnlyError();
    TB_ASSIGN_OR_RETURN(TensorMapping from, source.Map(MapMode::kRead));
    TB_ASSIGN_OR_RETURN(TensorMapping to, Map(MapMode::kReadWrite));
    if (is_tiled()) return CopyBytes(from, to);
    TB_RETURN_IF_ERROR(CopyMapped(*this, from.data(), from.strides(), to.data(), to.strides()));
    return internal::UnmapBoth(from, to);
  });
}

absl::Status Tensor::CopyFrom(const void* data, size_t size, DimSpan strides) const {
  return internal::Guard(*this, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(CheckViewable());
    TB_ASSIGN_OR_RETURN(const Dims theirs, CallerStrides(*this, data, size, strides));
    if (storage_->Device(origin_->buffer).value_or(nullptr) != nullptr) {
      TB_ASSIGN_OR_RETURN(const Tensor wrapped, WrapCallers(*this, data, size, theirs));
      return CopyFrom(wrapped);
    }
    TB_ASSIGN_OR_RETURN(TensorMapping to, Map(MapMode::kReadWrite));
    TB_RETURN_IF_ERROR(
        CopyMapped(*this, static_cast<const std::byte*>(data), theirs, to.data(), to.strides()));
    return to.Unmap();
  });
}

absl::Status Tensor::CopyTo(void* data, size_t size, DimSpan strides) const {
  return internal::Guard(*this, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(CheckViewable());
    TB_ASSIGN_OR_RETURN(const Dims theirs, CallerStrides(*this, data, size, strides));
    if (storage_->Device(origin_->buffer).value_or(nullptr) != nullptr) {
      TB_ASSIGN_OR_RETURN(const Tensor wrapped, WrapCallers(*this, data, size, theirs));
      return wrapped.CopyFrom(*this);
    }
    TB_ASSIGN_OR_RETURN(TensorMapping from, Map(MapMode::kRead));
    TB_RETURN_IF_ERROR(
        CopyMapped(*this, from.data(), from.strides(), static_cast<std::byte*>(data), theirs));
    return from.Unmap();
  });
}

absl::Status Tensor::CopyPatchFrom(const Patch& patch, const void* data, size_t size,
                                   DimSpan strides) const {
  TB_ASSIGN_OR_RETURN(const Tensor view, View(patch));
  return view.CopyFrom(data, size, strides);
}

absl::Status Tensor::CopyPatchTo(const Patch& patch, void* data, size_t size,
                                 DimSpan strides) const {
  TB_ASSIGN_OR_RETURN(const Tensor view, View(patch));
  return view.CopyTo(data, size, strides);
}

absl::StatusOr<Tensor> Tensor::Clone() const { return CloneTo(UnsizedBufferOf(*this)); }

absl::StatusOr<Tensor> Tensor::CloneTo(const BufferSpec& buffer) const {
  return internal::Guard(*this,
                         [&] { return CloneInBuffer(*this, buffer, BesideStorage(storage_)); });
}

absl::StatusOr<Tensor> Tensor::Contiguous() const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    TB_RETURN_IF_ERROR(CheckViewable());
    return is_contiguous() ? *this : Clone();
  });
}

absl::Status Tensor::Clear() const {
  return internal::Guard(*this, [&]() -> absl::Status {
    if (!storage_) return internal::EmptyHandleError();
    TB_ASSIGN_OR_RETURN(const auto* const device, storage_->Device(origin_->buffer));
    if (is_tiled() || OwnsItsGaps()) {
      if (device != nullptr)
        return ZeroOnDevice(*storage_.get(), *device, origin_->offset, origin_->size);
      Mapping stored;
      TB_RETURN_IF_ERROR(
          stored.Open(storage_, origin_->buffer, origin_->offset, origin_->size, MapMode::kWrite));
      return ZeroBytes(std::move(stored));
    }
    const Tensor padded = WithPadding();
    if (device != nullptr) {
      TB_ASSIGN_OR_RETURN(
          const Tensor zeros,
          CreateLocal({.dtype = dtype(), .shape = {padded.shape().begin(), padded.shape().end()}}));
      return padded.CopyFrom(zeros);
    }
    TB_ASSIGN_OR_RETURN(TensorMapping to, padded.Map(MapMode::kReadWrite));
    internal::ZeroElements(to.dtype(), to.shape(), to.data(), to.strides());
    return to.Unmap();
  });
}

absl::Status TensorSet::CopyFrom(const TensorSet& source) const {
  return internal::Guard(*this, source, [&]() -> absl::Status {
    if (!storage_ || !source) return internal::EmptyHandleError();
    if (layout() == source.layout() && !internal::IsPartial(*this)) {
      for (size_t i = 0; i < layout().buffers().size(); ++i) {
        TB_ASSIGN_OR_RETURN(const auto* const theirs, source.storage_->Device(i));
        TB_ASSIGN_OR_RETURN(const auto* const ours, storage_->Device(i));
        if (theirs != nullptr || ours != nullptr) {
          if (!writable()) return internal::ReadOnlyError();
          TB_RETURN_IF_ERROR(internal::CopyBufferWithDevice(source, *this, i));
          continue;
        }
        TB_ASSIGN_OR_RETURN(Mapping from, source.MapBuffer(i, MapMode::kRead));
        TB_ASSIGN_OR_RETURN(Mapping to, MapBuffer(i, MapMode::kWrite));
        TB_RETURN_IF_ERROR(CopyBytes(from, to));
      }
      return absl::OkStatus();
    }
    if (size() != source.size() || size() == 0) {
      return internal::Invalid(
          "cannot copy %s to %s; a copy needs equal layouts or matching tensors",
          source.layout().ToString(), layout().ToString());
    }
    // All are checked first, so that a mismatch changes nothing.
    for (size_t i = 0; i < size(); ++i) {
      TB_RETURN_IF_ERROR(
          Annotate(CheckCopyable(*source.tensor(i), *tensor(i)), "tensor " + std::to_string(i)));
    }
    for (size_t i = 0; i < size(); ++i) TB_RETURN_IF_ERROR(tensor(i)->CopyFrom(*source.tensor(i)));
    return absl::OkStatus();
  });
}

absl::StatusOr<TensorSet> TensorSet::Clone() const {
  return internal::Guard(*this,
                         [&] { return internal::CloneInto(*this, BesideStorage(storage_)); });
}

absl::Status TensorSet::Clear() const {
  return internal::Guard(*this, [&]() -> absl::Status {
    if (!storage_) return internal::EmptyHandleError();
    if (internal::IsPartial(*this)) {
      for (size_t i = 0; i < size(); ++i) TB_RETURN_IF_ERROR(tensor(i)->Clear());
      return absl::OkStatus();
    }
    for (size_t i = 0; i < layout().buffers().size(); ++i) {
      TB_ASSIGN_OR_RETURN(const auto* const device, storage_->Device(i));
      if (device != nullptr) {
        TB_RETURN_IF_ERROR(ZeroOnDevice(*storage_.get(), *device, 0, layout().buffers()[i].size));
        continue;
      }
      TB_ASSIGN_OR_RETURN(Mapping mapping, MapBuffer(i, MapMode::kWrite));
      TB_RETURN_IF_ERROR(ZeroBytes(std::move(mapping)));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<Tensor> internal::CloneInto(const Tensor& source, Allocate allocate) {
  return CloneInBuffer(source, UnsizedBufferOf(source), allocate);
}

absl::StatusOr<TensorSet> internal::CloneInto(const TensorSet& source, Allocate allocate) {
  if (!source) return EmptyHandleError();
  TB_ASSIGN_OR_RETURN(const Layout layout,
                      IsPartial(source) ? DenseLayoutOf(source.layout()) : source.layout());
  TB_ASSIGN_OR_RETURN(TensorSet clone, AllocateFor(source, layout, allocate));
  TB_RETURN_IF_ERROR(clone.CopyFrom(source));
  return clone;
}

}  // namespace tensorbroker
