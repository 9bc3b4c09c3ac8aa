#include "shm/layout/overlap.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/container/inlined_vector.h"

namespace tensorbroker::internal {
namespace {

// Several times what the planes of the largest picture need.
constexpr int kMostSearchSteps = 1 << 20;

// From 0 to `most` steps of `stride` bytes.
struct Steps {
  int64_t stride;
  int64_t most;
};

using StepList = absl::InlinedVector<Steps, 2 * kMaxRank + 2>;

// Adds the steps that lead from a tensor's first byte to each of its others.
void AddSteps(DType dtype, DimSpan shape, DimSpan strides, StepList& list) {
  const Dims units = UnitShape(dtype, shape);
  for (size_t axis = 0; axis < units.size(); ++axis) {
    if (units[axis] > 1 && strides[axis] != 0) list.push_back({strides[axis], units[axis] - 1});
  }
  if (UnitBytes(dtype) > 1) list.push_back({1, UnitBytes(dtype) - 1});
}

// Whether some choice of `steps`, which come longest first, adds up to `distance`.
bool CanReach(absl::Span<const Steps> steps, int64_t distance, int& budget) {
  if (steps.empty()) return distance == 0;
  if (--budget < 0) return true;
  const auto [stride, most] = steps.front();
  steps.remove_prefix(1);
  int64_t rest = 0;
  int64_t divisor = stride;
  for (const Steps& each : steps) {
    rest += each.stride * each.most;
    divisor = std::gcd(divisor, each.stride);
  }
  if (distance < 0 || distance % divisor != 0) return false;
  for (int64_t count = std::min(most, distance / stride);
       count >= 0 && distance - count * stride <= rest; --count) {
    if (CanReach(steps, distance - count * stride, budget)) return true;
  }
  return false;
}

int64_t FirstByte(const TensorSpec& tensor) {
  return static_cast<int64_t>(tensor.offset + LeadingPaddingBytes(tensor));
}

}  // namespace

bool AxesNest(DType dtype, DimSpan shape, DimSpan strides) {
  if (ElementCount(shape) == 0) return true;
  StepList steps;
  AddSteps(dtype, shape, strides, steps);
  std::ranges::sort(steps, {}, &Steps::stride);
  int64_t last_byte = 0;
  for (const auto& [stride, most] : steps) {
    if (stride <= last_byte) return false;
    last_byte += stride * most;
  }
  return true;
}

bool ElementsOverlap(const TensorSpec& a, const TensorSpec& b) {
  if (a.buffer != b.buffer || ElementCount(a.shape) == 0 || ElementCount(b.shape) == 0)
    return false;
  StepList steps;
  AddSteps(a.dtype, a.shape, a.strides, steps);
  AddSteps(b.dtype, b.shape, b.strides, steps);
  std::ranges::sort(steps, std::greater(), &Steps::stride);
  StepList merged;
  for (const Steps& each : steps) {
    if (merged.empty() || merged.back().stride != each.stride) merged.push_back({each.stride, 0});
    merged.back().most += each.most;
  }
  // They share a byte if steps forwards from a's first byte meet steps back from b's last.
  const int64_t last_of_b =
      FirstByte(b) + static_cast<int64_t>(SpannedBytes(b.dtype, b.shape, b.strides)) - 1;
  int budget = kMostSearchSteps;
  return CanReach(merged, last_of_b - FirstByte(a), budget);
}

}  // namespace tensorbroker::internal
