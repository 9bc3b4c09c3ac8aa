// One tensor, or a view of one, in any kind of memory.

#ifndef TENSORBROKER_TENSOR_H_
#define TENSORBROKER_TENSOR_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensorbroker/access.h"
#include "tensorbroker/export.h"
#include "tensorbroker/internal/geometry.h"
#include "tensorbroker/internal/storage_ref.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/mapping.h"
#include "tensorbroker/memory.h"
#include "tensorbroker/patch.h"
#include "tensorbroker/shared_buffer.h"

namespace tensorbroker {

class TensorSet;

struct PrintOptions {
  int precision = 6;  // Significant digits, from 1 to 17. 0 means all that tell values apart.
  bool align_columns = true;
  std::string element_delimiter = " ";
  std::string row_delimiter = "\n";
  bool padding = false;    // Whether to print the padding round the elements too.
  int64_t edge_items = 0;  // If not 0, a long axis shows only this many at each end.
};

// A handle to a tensor. Copies and views share the memory and keep it alive, and making one
// allocates nothing. A const handle can write to the memory, as a const pointer can. Threads may
// share the const calls; ordering their accesses to the bytes is up to them. A call blocks only if
// its comment says so, or if it is the first use of a tensor made with Allocation::kOnFirstUse.
class TENSORBROKER_EXPORT Tensor {
 public:
  // An empty handle. It converts to false, and every call that returns a status fails.
  Tensor() = default;

  // Zeroed memory of this process's own, which needs no daemon.
  static absl::StatusOr<Tensor> CreateLocal(TensorSpec spec,
                                            Allocation allocation = Allocation::kNow);

  // Makes a tensor of the caller's memory, with no copy.
  static absl::StatusOr<Tensor> Wrap(TensorSpec spec, ExternalMemory memory);

  explicit operator bool() const { return static_cast<bool>(storage_); }

  // What it is. The spans point into this handle.

  DType dtype() const { return geometry_.dtype; }
  size_t rank() const { return geometry_.rank; }
  absl::Span<const int64_t> shape() const { return geometry_.shape(); }
  absl::Span<const int64_t> strides() const { return geometry_.strides(); }
  absl::Span<const Axis> axes() const { return {axes_.data(), has_axes_ ? rank() : 0}; }
  const std::string& name() const;
  int64_t element_count() const;
  uint64_t byte_size() const;  // Of its elements with no gaps; the stored size if it is tiled.
  uint64_t offset() const { return offset_; }  // Of its first element in its buffer.
  bool is_contiguous() const;
  bool is_tiled() const { return geometry_.tiled; }
  Quantization quantization() const;

  // The full description of this tensor. For a view, it describes the view and not its parent.
  TensorSpec spec() const;

  // What Share and Bind pass on: this tensor or view, and its own buffer only.
  Layout layout() const;

  // Where it is.

  StorageKind kind() const;
  const BufferSpec& buffer() const;  // Its whole buffer's size, device and flags.
  std::string_view memory() const;   // The daemon's name for it, such as "shm", or empty.
  bool writable() const;
  uint64_t generation() const;           // Of the name that it was opened by, or 0.
  std::shared_ptr<void> holder() const;  // Of external memory, else null.
  TensorSet set() const;                 // The whole set that it is from; see tensor_set.h.

  // Facts about the tensor's buffer: "kind", "device", "memory" if the memory is the daemon's, and
  // any that came with ExternalMemory.
  Parameters parameters() const;
  absl::Status CheckParameters(const AllowedParameters& allowed) const;

  // Checks for, or converts to, a more specific handle T. T needs a constructor from a Tensor and a
  // `static absl::Status TypeCheck(const Tensor&)`.
  template <typename T>
  bool Is() const {
    return T::TypeCheck(*this).ok();
  }
  template <typename T>
  absl::StatusOr<T> As() const {
    absl::Status checked = T::TypeCheck(*this);
    if (!checked.ok()) return checked;
    return T(*this);
  }

  // For Allocation::kOnFirstUse: whether the memory is there, and a way to get it now.
  bool allocated() const;
  absl::Status Allocate() const;

  // Mapping. It blocks only for a device's memory: on its fence, up to the Client's timeout, or in
  // its map function.

  absl::StatusOr<TensorMapping> Map(MapMode mode) const;
  absl::StatusOr<TensorMapping> MapPatch(const Patch& patch, MapMode mode) const;

  // A writable mapping, even of read-only memory, whose writes nobody else sees. A page of shared
  // memory is copied only when it is first written. A small frame, and any other memory that the
  // CPU can map, is copied at once. It may ask the daemon; see ExpectCopyOnWrite, in dlpack.h.
  absl::StatusOr<TensorMapping> MapCopyOnWrite() const;

  // For a device or its SDK; only the daemon's memory. Export waits for fences as Map does, but
  // maps and syncs nothing.

  absl::StatusOr<ExportedTensor> Export(MapMode mode) const;
  absl::StatusOr<SharedBuffer> shared_buffer() const;

  // Views. On the last axis of a type of under 8 bits, they start on a byte and have a step of 1.

  absl::StatusOr<Tensor> View(const Patch& patch) const;

  // Every `step`th index of one axis, from `start` up to `end`. It may be empty.
  absl::StatusOr<Tensor> Slice(size_t axis, int64_t start, int64_t end, int64_t step = 1) const;

  // One index of an axis, without that axis.
  absl::StatusOr<Tensor> Select(size_t axis, int64_t index) const;

  // The same elements, with axis `order[i]` as axis i.
  absl::StatusOr<Tensor> Transpose(absl::Span<const size_t> order) const;

  // Reshapes a contiguous tensor to a dense shape of at most `capacity()` bytes. Other handles to
  // the same memory keep their shape.
  absl::Status SetShape(absl::Span<const int64_t> shape);
  uint64_t capacity() const;  // The `size` that it was created with; for a view, its own bytes.

  // Copies. They move stored values, and never convert. The two sides may overlap, unless they
  // are separate openings of one buffer. `strides` are those of the caller's memory, in bytes;
  // none means dense.

  absl::Status CopyFrom(const Tensor& source) const;
  absl::Status CopyFrom(const void* data, size_t size,
                        absl::Span<const int64_t> strides = {}) const;
  absl::Status CopyTo(void* data, size_t size, absl::Span<const int64_t> strides = {}) const;
  absl::Status CopyPatchFrom(const Patch& patch, const void* data, size_t size,
                             absl::Span<const int64_t> strides = {}) const;
  absl::Status CopyPatchTo(const Patch& patch, void* data, size_t size,
                           absl::Span<const int64_t> strides = {}) const;

  // A dense, writable copy: in the daemon's memory if this is, which blocks, and else local.
  absl::StatusOr<Tensor> Clone() const;

  // The same, in a buffer for another device or with other flags.
  absl::StatusOr<Tensor> CloneTo(const BufferSpec& buffer) const;

  // This tensor if it is contiguous, and else a Clone.
  absl::StatusOr<Tensor> Contiguous() const;

  // Zeroes its elements and its padding. A view leaves the rest of its parent alone.
  absl::Status Clear() const;

  // Real values. `real` has this shape and a floating-point type. With no quantisation, the scale
  // is 1. Quantising rounds to the nearest, ties to even, and saturates.

  absl::StatusOr<Tensor> Dequantize() const;  // To a new, local float32 tensor.
  absl::Status DequantizeTo(const Tensor& real) const;
  absl::Status QuantizeFrom(const Tensor& real) const;

  // Writes the stored values, as 2-D slices of the last two axes.
  absl::Status Print(std::ostream& out, const PrintOptions& options = {}) const;

  // Sharing, for the daemon's memory; see Frame for a stream's. These calls block on the daemon.
  // The receiver gets this view, but can reach its whole buffer.

  // A ticket, which one Client::Redeem turns into this tensor within `lifetime`. That is at most 24
  // hours, or else infinite: as long as this process has a connection to the daemon, and 60 s more.
  absl::StatusOr<std::string> Share(Access access = Access::kRead,
                                    absl::Duration lifetime = absl::Seconds(60)) const;

  // Points `name` at this tensor, atomically. Gives the name's new generation.
  absl::StatusOr<uint64_t> Bind(std::string_view name, const Permissions& permissions = {}) const;

  // Not API.
  const internal::StorageRef& storage() const { return storage_; }

 private:
  friend class TensorSet;

  // Index i of `axis` has the origin's scale number `first + i * step`. With no axis, all have
  // number `first`.
  struct ScaleWindow {
    int axis = -1;
    int64_t first = 0;
    int64_t step = 1;
  };

  TENSORBROKER_NO_EXPORT Tensor(internal::StorageRef storage, const TensorSpec& origin);

  TENSORBROKER_NO_EXPORT const TensorSpec& origin() const;
  TENSORBROKER_NO_EXPORT absl::Status CheckViewable() const;
  TENSORBROKER_NO_EXPORT absl::Status Narrow(size_t axis, int64_t start, int64_t count,
                                             int64_t step);
  TENSORBROKER_NO_EXPORT Tensor WithAxes(absl::Span<const size_t> order) const;
  TENSORBROKER_NO_EXPORT Tensor WithPadding() const;
  TENSORBROKER_NO_EXPORT bool OwnsItsGaps() const;

  internal::StorageRef storage_;
  const TensorSpec* origin_ = nullptr;  // In the storage's layout.
  internal::Geometry geometry_;
  uint64_t offset_ = 0;
  uint64_t capacity_ = 0;  // Set by SetShape, so that a shape that shrank can grow again.
  ScaleWindow scales_;
  std::array<Axis, kMaxRank> axes_ = {};
  bool has_axes_ = false;
  bool derived_ = false;  // Whether it may differ from its origin.
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_TENSOR_H_
