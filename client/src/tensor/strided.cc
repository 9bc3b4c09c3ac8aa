#include "client/src/tensor/strided.h"

#include <cstring>
#include <type_traits>

#include "client/src/tensor/rows.h"

namespace tensorbroker::internal {
namespace {

// The whole bytes of the elements, with the bytes of one element as an axis of their own. Once
// that has merged with what it can, the innermost loop is a run of adjacent bytes on both sides.
struct Runs {
  Rows<2> rows;
  size_t bytes;
};

Runs RunsOf(DType dtype, DimSpan shape, DimSpan a, DimSpan b) {
  using Extended = absl::InlinedVector<int64_t, kMaxRank + 1>;
  const auto extend = [](DimSpan dims, int64_t last) {
    Extended extended(dims.begin(), dims.end());
    extended.push_back(last);
    return extended;
  };
  Extended extents = extend(shape, UnitBytes(dtype));
  if (IsPacked(dtype)) {
    int64_t& width = extents[shape.empty() ? 0 : shape.size() - 1];
    width = PackedBytes(dtype, width);
  }
  const Rows<2> all(extents, {extend(a, 1), extend(b, 1)});
  Rows<2> outer = all;
  const Rows<2>::Loop run = outer.TakeInnermost();
  if (run.step != Rows<2>::Offsets{1, 1}) return {all, 1};
  return {outer, static_cast<size_t>(run.count)};
}

// Visits the last byte of each row of a 4-bit type, if the row has only that byte's low half.
template <typename Visit>
void ForEachHalfByte(DType dtype, DimSpan shape, DimSpan a, DimSpan b, const Visit& visit) {
  const int64_t width = shape.empty() ? 1 : shape.back();
  if (!IsPacked(dtype) || width % 2 == 0) return;
  if (!shape.empty()) shape.remove_suffix(1);
  Rows<2>(shape, {a, b}).ForEach([&](const auto& at) {
    visit(at[0] + width / 2, at[1] + width / 2);
  });
}

// `bytes` is a constant for short runs, which makes each memcpy a move or two.
template <typename Size>
void CopyRuns(Rows<2>& rows, Size bytes, const std::byte* from, std::byte* to) {
  const Rows<2>::Loop loop = rows.TakeInnermost();
  rows.ForEach([&](const auto& at) {
    const std::byte* const source = from + at[0];
    std::byte* const target = to + at[1];
    const auto [count, step] = loop;
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(target + i * step[1], source + i * step[0], bytes);
    }
  });
}

template <size_t... kShortRuns>
void CopyRunsOfAnySize(Runs runs, const std::byte* from, std::byte* to) {
  const auto copy_if = [&](auto bytes) {
    if (runs.bytes == bytes) CopyRuns(runs.rows, bytes, from, to);
    return runs.bytes == bytes;
  };
  (void)((copy_if(std::integral_constant<size_t, kShortRuns>()) || ...) || copy_if(runs.bytes));
}

constexpr std::byte kLowHalf{0x0f};

}  // namespace

void CopyElements(DType dtype, DimSpan shape, const std::byte* from, DimSpan from_strides,
                  std::byte* to, DimSpan to_strides) {
  CopyRunsOfAnySize<1, 2, 3, 4, 8, 12, 16>(RunsOf(dtype, shape, from_strides, to_strides), from,
                                           to);
  ForEachHalfByte(dtype, shape, from_strides, to_strides, [&](int64_t source, int64_t target) {
    to[target] = (to[target] & ~kLowHalf) | (from[source] & kLowHalf);
  });
}

void ZeroElements(DType dtype, DimSpan shape, std::byte* to, DimSpan strides) {
  const Runs runs = RunsOf(dtype, shape, strides, strides);
  runs.rows.ForEach([&](const auto& at) { std::memset(to + at[0], 0, runs.bytes); });
  ForEachHalfByte(dtype, shape, strides, strides,
                  [&](int64_t at, int64_t) { to[at] &= ~kLowHalf; });
}

bool Overlap(absl::Span<const std::byte> a, absl::Span<const std::byte> b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.begin(), b.end()) && before(b.begin(), a.end());
}

}  // namespace tensorbroker::internal
