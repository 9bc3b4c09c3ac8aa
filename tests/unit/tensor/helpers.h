// Small local tensors, and their values.

#ifndef TENSORBROKER_TESTS_UNIT_TENSOR_HELPERS_H_
#define TENSORBROKER_TESTS_UNIT_TENSOR_HELPERS_H_

#include <numeric>
#include <vector>

#include "tensorbroker/tensor_set.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::test {

template <typename T>
Tensor TensorWith(TensorSpec spec, const std::vector<T>& values) {
  const Tensor tensor = Must(Tensor::CreateLocal(std::move(spec)));
  Must(tensor.CopyFrom(values.data(), values.size() * sizeof(T)));
  return tensor;
}

// Its elements are 1, 2, 3...
inline Tensor Counting(std::vector<int64_t> shape, TensorSpec spec = {}) {
  spec.dtype = DType::kUint8;
  spec.shape = std::move(shape);
  std::vector<uint8_t> values(4096);
  std::iota(values.begin(), values.end(), 1);
  return TensorWith(std::move(spec), values);
}

template <typename T = uint8_t>
std::vector<T> ValuesOf(const Tensor& tensor) {
  std::vector<T> values(tensor.byte_size() / sizeof(T));
  Must(tensor.CopyTo(values.data(), tensor.byte_size()));
  return values;
}

inline std::vector<uint8_t> BytesOf(const TensorSet& set, size_t buffer = 0) {
  const Mapping mapping = Must(set.MapBuffer(buffer, MapMode::kRead));
  const auto* bytes = reinterpret_cast<const uint8_t*>(mapping.data());
  return {bytes, bytes + mapping.size()};
}

// Bytes that depend on their place and on `seed`, and do not repeat along a row.
inline void FillPattern(const TensorSet& set, uint32_t seed = 1) {
  for (size_t buffer = 0; buffer < set.layout().buffers().size(); ++buffer) {
    const Mapping mapping = Must(set.MapBuffer(buffer, MapMode::kWrite));
    for (std::byte& byte : mapping.bytes()) {
      seed = seed * 1664525 + 1013904223;
      byte = static_cast<std::byte>(seed >> 24);
    }
  }
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_UNIT_TENSOR_HELPERS_H_
