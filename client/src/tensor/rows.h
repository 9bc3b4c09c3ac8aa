// Walks several strided arrays of one shape together, a row at a time.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_ROWS_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_ROWS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "shm/layout/arithmetic.h"

namespace tensorbroker::internal {

template <size_t kArrays>
class Rows {
 public:
  using Offsets = std::array<int64_t, kArrays>;

  struct Loop {
    int64_t count = 1;
    Offsets step = {};
  };

  // Merges each axis into the one before it wherever all the arrays allow, so rows are long.
  Rows(DimSpan shape, const std::array<DimSpan, kArrays>& strides)
      : empty_(ElementCount(shape) == 0) {
    for (size_t axis = 0; axis < shape.size() && !empty_; ++axis) {
      if (shape[axis] == 1) continue;
      Loop loop = {.count = shape[axis]};
      bool merges = !loops_.empty();
      for (size_t i = 0; i < kArrays; ++i) {
        loop.step[i] = strides[i][axis];
        merges = merges && loops_.back().step[i] == loop.step[i] * loop.count;
      }
      if (merges) loop.count *= TakeInnermost().count;
      loops_.push_back(loop);
    }
  }

  // Leaves the innermost loop for the caller to run.
  Loop TakeInnermost() {
    if (loops_.empty()) return {};
    const Loop loop = loops_.back();
    loops_.pop_back();
    return loop;
  }

  // Calls `visit(offsets)` at each turn of the loops that are left.
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    if (!empty_) Run(0, {}, visit);
  }

 private:
  template <typename Visit>
  void Run(size_t depth, Offsets offsets, const Visit& visit) const {
    if (depth == loops_.size()) return visit(offsets);
    for (int64_t turn = 0; turn < loops_[depth].count; ++turn) {
      Run(depth + 1, offsets, visit);
      for (size_t i = 0; i < kArrays; ++i) offsets[i] += loops_[depth].step[i];
    }
  }

  bool empty_;
  absl::InlinedVector<Loop, kMaxRank + 1> loops_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_ROWS_H_
