// One element of any type as a number.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_ELEMENT_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_ELEMENT_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "shm/layout/arithmetic.h"

namespace tensorbroker::internal {

// Elements may lie at any address.
template <typename T>
T LoadAs(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void StoreAs(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

// Strides in positions: bytes, but bits for a packed type.
Dims PositionStrides(DType dtype, DimSpan strides);

// How one real (not complex) dtype is read and written at a position from `base`.
struct ElementCodec {
  double (*load)(const std::byte* base, int64_t position);

  // Rounds to the nearest, ties to even. Integers and floats of under 32 bits saturate. An integer
  // takes no NaN.
  void (*store)(std::byte* base, int64_t position, double value);

  bool floating;
};

// Null for a complex type.
const ElementCodec* CodecOf(DType dtype);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_ELEMENT_H_
