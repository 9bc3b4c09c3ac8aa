// Not API. A tensor's type, shape and strides by value, so that a view needs no allocation.

#ifndef TENSORBROKER_INTERNAL_GEOMETRY_H_
#define TENSORBROKER_INTERNAL_GEOMETRY_H_

#include <array>
#include <cstdint>

#include "absl/types/span.h"
#include "tensorbroker/tensor_spec.h"

namespace tensorbroker::internal {

struct Geometry {
  DType dtype = DType::kUnknown;
  bool tiled = false;
  uint8_t rank = 0;
  std::array<int64_t, kMaxRank> extent = {};
  std::array<int64_t, kMaxRank> stride = {};

  absl::Span<const int64_t> shape() const { return {extent.data(), rank}; }
  absl::Span<const int64_t> strides() const { return {stride.data(), rank}; }
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_INTERNAL_GEOMETRY_H_
