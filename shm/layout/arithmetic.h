// Sizes and strides. Sums and products saturate, so one comparison with a limit finds an overflow
// anywhere before it. Extents and strides must not be negative.

#ifndef TENSORBROKER_SHM_LAYOUT_ARITHMETIC_H_
#define TENSORBROKER_SHM_LAYOUT_ARITHMETIC_H_

#include <cstdint>
#include <limits>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shm/format.h"
#include "tensorbroker/patch.h"
#include "tensorbroker/tensor_spec.h"

namespace tensorbroker::internal {

using DimSpan = absl::Span<const int64_t>;

inline constexpr uint64_t kSaturated = std::numeric_limits<uint64_t>::max();

inline uint64_t SaturatingAdd(uint64_t a, uint64_t b) {
  return __builtin_add_overflow(a, b, &a) ? kSaturated : a;
}

inline uint64_t SaturatingMultiply(uint64_t a, uint64_t b) {
  return __builtin_mul_overflow(a, b, &a) ? kSaturated : a;
}

inline uint64_t RoundUpTo(uint64_t value, uint64_t multiple) {
  return SaturatingAdd(value, (multiple - value % multiple) % multiple);
}

inline constexpr DType kLastDType = DType::kFloat4E2M1;

// How many elements in a row first make whole bytes.
inline int GroupSize(DType dtype) {
  if (dtype == DType::kFloat6E2M3 || dtype == DType::kFloat6E3M2) return 4;
  return dtype == DType::kInt4 || dtype == DType::kUint4 || dtype == DType::kFloat4E2M1 ? 2 : 1;
}
inline bool IsPacked(DType dtype) { return GroupSize(dtype) > 1; }

// The whole bytes that the first `count` elements of a packed type's row fill.
inline int64_t PackedBytes(DType dtype, int64_t count) {
  return count / 8 * BitsOf(dtype) + count % 8 * BitsOf(dtype) / 8;
}

// Bytes in the smallest thing that has an address: an element, or a byte of packed ones.
inline int64_t UnitBytes(DType dtype) { return (BitsOf(dtype) + 7) / 8; }

// `shape` counted in those units.
Dims UnitShape(DType dtype, DimSpan shape);

uint64_t ElementCount(DimSpan shape);

// What the elements take with no gap between them.
uint64_t DenseBytes(DType dtype, DimSpan shape);

// `shape` must have passed CheckShape.
Dims DenseStrides(DType dtype, DimSpan shape);
bool IsDense(DType dtype, DimSpan shape, DimSpan strides);

// From the first element's first byte to the last one's last. 0 if there is none.
uint64_t SpannedBytes(DType dtype, DimSpan shape, DimSpan strides);

// From the first element to the byte that holds the element at `index`.
uint64_t ByteOffset(DType dtype, DimSpan index, DimSpan strides);

// The shape with its padding, and the bytes from that shape's first element to the tensor's.
Dims PaddedShape(const TensorSpec& tensor);
uint64_t LeadingPaddingBytes(const TensorSpec& tensor);

// The limits on a shape, and on its strides.
absl::Status CheckShape(DType dtype, DimSpan shape);
absl::Status CheckStrides(DType dtype, DimSpan shape, DimSpan strides);

// "[1,80,80]", "int8[1,80,80]".
std::string FormatDims(DimSpan dims);
std::string FormatType(DType dtype, DimSpan shape);

template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(Sprintf(format, args...));
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_LAYOUT_ARITHMETIC_H_
