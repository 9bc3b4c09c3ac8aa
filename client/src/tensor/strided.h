// Copies and fills between strided arrays, whose bounds the caller has checked.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_STRIDED_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_STRIDED_H_

#include <cstddef>

#include "absl/types/span.h"
#include "shm/layout/arithmetic.h"

namespace tensorbroker::internal {

// The two must not overlap. Nothing but the elements is written, not even the other half of a byte.
void CopyElements(DType dtype, DimSpan shape, const std::byte* from, DimSpan from_strides,
                  std::byte* to, DimSpan to_strides);

void ZeroElements(DType dtype, DimSpan shape, std::byte* to, DimSpan strides);

bool Overlap(absl::Span<const std::byte> a, absl::Span<const std::byte> b);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_STRIDED_H_
