// A box of a tensor's elements, and its arithmetic. Only an error allocates.

#ifndef TENSORBROKER_PATCH_H_
#define TENSORBROKER_PATCH_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorbroker/export.h"
#include "tensorbroker/tensor_spec.h"

namespace tensorbroker {

// One number for each axis, outermost first.
using Dims = absl::InlinedVector<int64_t, kMaxRank>;

// The elements from `start`, inclusive, to `end`, exclusive.
struct TENSORBROKER_EXPORT Patch {
  Dims start = {};
  Dims end = {};

  // OK if 0 <= start < end <= extent on each axis of `shape`.
  absl::Status Check(absl::Span<const int64_t> shape) const;

  // How many elements it has.
  absl::StatusOr<int64_t> Count() const;

  // The tensor's index of the patch's element number `n`, counting along the last axis first.
  absl::StatusOr<Dims> IndexOf(int64_t n) const;

  // The byte offset of the patch's element number `n`: from the tensor's first element, and from
  // the first element of a copy of the patch. Not for 4-bit types, whose elements have no address.
  struct Offsets {
    int64_t in_tensor = 0;
    int64_t in_patch = 0;
  };
  absl::StatusOr<Offsets> OffsetsOf(int64_t n, absl::Span<const int64_t> tensor_strides,
                                    absl::Span<const int64_t> patch_strides) const;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_PATCH_H_
