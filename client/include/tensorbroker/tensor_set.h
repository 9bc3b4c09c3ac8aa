// Tensors that travel as one: the planes of a picture, or the outputs of a model.

#ifndef TENSORBROKER_TENSOR_SET_H_
#define TENSORBROKER_TENSOR_SET_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/access.h"
#include "tensorbroker/export.h"
#include "tensorbroker/frame_metadata.h"
#include "tensorbroker/internal/storage_ref.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/mapping.h"
#include "tensorbroker/memory.h"
#include "tensorbroker/tensor.h"

namespace tensorbroker {

// A handle to one or several buffers and the tensors in them. Copies, tensors and mappings keep
// all of the buffers alive, and making one allocates nothing. Threads and blocking are as for
// Tensor, and so are the calls that have no comment here.
class TENSORBROKER_EXPORT TensorSet {
 public:
  TensorSet() = default;

  static absl::StatusOr<TensorSet> CreateLocal(LayoutSpec spec,
                                               Allocation allocation = Allocation::kNow);

  // `memory` has one entry for each buffer of the layout.
  static absl::StatusOr<TensorSet> Wrap(LayoutSpec spec, std::vector<ExternalMemory> memory);

  explicit operator bool() const { return static_cast<bool>(storage_); }

  // Lasts as long as this handle.
  const Layout& layout() const;

  // How many tensors it has.
  size_t size() const { return layout().tensors().size(); }

  // A tensor by position, by name or by output slot. A NOT_FOUND error lists those that exist.
  absl::StatusOr<Tensor> tensor(size_t index = 0) const;
  absl::StatusOr<Tensor> tensor(std::string_view name) const;
  absl::StatusOr<Tensor> output(int32_t slot) const;

  // Views, which copy nothing. Their buffers are this set's, whole, so CopyFrom, Clone and Clear go
  // by their tensors.

  // The pixels of a picture that are in `box`, as a picture with only its planes. The box is cut
  // off at the picture's edges, and grows to whole pixels, or to whole groups of them where those
  // share their colour, as 2 by 2 do in NV12. OUT_OF_RANGE if that leaves no pixel.
  absl::StatusOr<TensorSet> Crop(const Rectangle& box) const;

  // Other tensors in the same buffers, which `spec` leaves out. Each of them gives its offset.
  absl::StatusOr<TensorSet> View(LayoutSpec spec) const;

  // One of layout().parts(), such as a frame that was forwarded beside others.
  absl::StatusOr<TensorSet> part(size_t index) const;

  StorageKind kind() const;
  std::string_view memory(size_t buffer = 0) const;
  bool writable() const;
  uint64_t generation() const;
  bool allocated() const;
  absl::Status Allocate() const;

  // The whole first buffer, any whole buffer, and a named segment.
  absl::StatusOr<Mapping> Map(MapMode mode) const {
    if (!storage_.IsPlain(mode != MapMode::kRead)) return MapBuffer(0, mode);
    return Mapping(storage_, storage_.plain(), mode);
  }
  absl::StatusOr<Mapping> MapBuffer(size_t buffer, MapMode mode) const;
  absl::StatusOr<Mapping> MapSegment(std::string_view name, MapMode mode) const;

  absl::StatusOr<SharedBuffer> shared_buffer(size_t buffer = 0) const;

  // Copies every byte if the two layouts are equal. Otherwise copies each tensor to the one in the
  // same position, which must have its type and shape.
  absl::Status CopyFrom(const TensorSet& source) const;

  // A copy of every byte, with the same layout. That of a view is dense. That of a frame keeps its
  // story; see Frame::From.
  absl::StatusOr<TensorSet> Clone() const;

  // Zeroes every byte of every buffer.
  absl::Status Clear() const;

  absl::StatusOr<std::string> Share(Access access = Access::kRead,
                                    absl::Duration lifetime = absl::Seconds(60)) const;
  absl::StatusOr<uint64_t> Bind(std::string_view name, const Permissions& permissions = {}) const;

  // Not API.
  explicit TensorSet(internal::StorageRef storage) : storage_(std::move(storage)) {}
  const internal::StorageRef& storage() const { return storage_; }

 protected:
  absl::StatusOr<absl::Span<std::byte>> Borrow(size_t buffer, MapMode mode) const;

  internal::StorageRef storage_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_TENSOR_SET_H_
