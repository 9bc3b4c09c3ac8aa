#include <cmath>

#include "tensorbroker/tensor_spec.h"

namespace tensorbroker {

Quantization Quantization::FixedPoint(int position) {
  return {.scales = {1 / std::ldexp(1.0, position)}, .zero_points = {0}};
}

Quantization Quantization::FromDivisor(double divisor, int64_t zero_point) {
  return {.scales = {1 / divisor}, .zero_points = {zero_point}};
}

std::optional<int> Quantization::fixed_point_position() const {
  if (empty()) return 0;
  if (scales.size() > 1 || (!zero_points.empty() && zero_points[0] != 0)) return std::nullopt;
  int exponent = 0;
  if (std::frexp(scales[0], &exponent) != 0.5) return std::nullopt;
  return 1 - exponent;
}

}  // namespace tensorbroker
