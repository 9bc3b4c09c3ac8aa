#include "client/src/tensor/element.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tensorbroker::internal {
namespace {

template <typename T>
struct NativeElement {
  static constexpr bool kFloating = std::is_floating_point_v<T>;

  static double Load(const std::byte* base, int64_t position) {
    return static_cast<double>(LoadAs<T>(base + position));
  }

  static void Store(std::byte* base, int64_t position, double value) {
    using Limits = std::numeric_limits<T>;
    if constexpr (kFloating) {
      if (std::isfinite(value)) value = std::clamp<double>(value, Limits::lowest(), Limits::max());
      StoreAs(base + position, static_cast<T>(value));
    } else if (value >= static_cast<double>(Limits::max())) {
      StoreAs(base + position, Limits::max());
    } else {
      StoreAs(base + position,
              static_cast<T>(std::nearbyint(std::max(value, static_cast<double>(Limits::min())))));
    }
  }
};

struct BoolElement {
  static constexpr bool kFloating = false;
  static double Load(const std::byte* base, int64_t at) { return base[at] != std::byte{0} ? 1 : 0; }
  static void Store(std::byte* base, int64_t at, double value) { StoreAs(base + at, value != 0); }
};

template <int kMin>
struct HalfByteElement {
  static constexpr bool kFloating = false;

  static double Load(const std::byte* base, int64_t position) {
    const int bits = std::to_integer<int>(base[position / 2] >> (position % 2 * 4)) & 15;
    return bits > kMin + 15 ? bits - 16 : bits;
  }

  static void Store(std::byte* base, int64_t position, double value) {
    const int bits = static_cast<int>(std::nearbyint(std::clamp<double>(value, kMin, kMin + 15)));
    const int64_t shift = position % 2 * 4;
    std::byte& pair = base[position / 2];
    pair = (pair & ~(std::byte{15} << shift)) | (static_cast<std::byte>(bits & 15) << shift);
  }
};

// A sign, an exponent and kFraction bits. With no infinity, only the code of all ones is a NaN.
template <typename Bits, int kFraction, bool kHasInfinity>
struct SmallFloatElement {
  static constexpr bool kFloating = true;
  static constexpr int kSign = 1 << (8 * sizeof(Bits) - 1);
  static constexpr int kOne = 1 << kFraction;
  static constexpr int kBias = kSign / kOne / 2 - 1;
  static constexpr int kNan = kSign - 1;
  static constexpr int kLargest = kHasInfinity ? kSign - kOne - 1 : kNan - 1;

  static double Load(const std::byte* base, int64_t position) {
    const int bits = LoadAs<Bits>(base + position);
    const int code = bits & ~kSign;
    const int exponent = std::max(code / kOne, 1);
    double value = std::ldexp(code - (exponent - 1) * kOne, exponent - kBias - kFraction);
    if (code > kLargest) value = kHasInfinity && code == kLargest + 1 ? HUGE_VAL : std::nan("");
    return (bits & kSign) != 0 ? -value : value;
  }

  static void Store(std::byte* base, int64_t position, double value) {
    StoreAs(base + position,
            static_cast<Bits>(CodeOf(std::fabs(value)) | (std::signbit(value) ? kSign : 0)));
  }

  static int CodeOf(double magnitude) {
    if (std::isnan(magnitude)) return kNan;
    if (std::isinf(magnitude)) return kHasInfinity ? kLargest + 1 : kLargest;
    if (magnitude == 0) return 0;
    const int exponent = std::max(std::ilogb(magnitude) + kBias, 1);
    // Rounding up to the next power of two carries into the exponent by itself.
    const double steps = std::nearbyint(std::ldexp(magnitude, kFraction + kBias - exponent));
    return std::min((exponent - 1) * kOne + static_cast<int>(steps), kLargest);
  }
};

template <typename Element>
constexpr ElementCodec kCodec = {Element::Load, Element::Store, Element::kFloating};

// In the order of DType.
constexpr const ElementCodec* kCodecs[] = {
    nullptr,
    &kCodec<BoolElement>,
    &kCodec<NativeElement<int8_t>>,
    &kCodec<NativeElement<uint8_t>>,
    &kCodec<NativeElement<int16_t>>,
    &kCodec<NativeElement<uint16_t>>,
    &kCodec<NativeElement<int32_t>>,
    &kCodec<NativeElement<uint32_t>>,
    &kCodec<NativeElement<int64_t>>,
    &kCodec<NativeElement<uint64_t>>,
    &kCodec<SmallFloatElement<uint16_t, 10, true>>,
    &kCodec<SmallFloatElement<uint16_t, 7, true>>,
    &kCodec<NativeElement<float>>,
    &kCodec<NativeElement<double>>,
    nullptr,
    nullptr,
    &kCodec<SmallFloatElement<uint8_t, 3, false>>,
    &kCodec<SmallFloatElement<uint8_t, 2, true>>,
    &kCodec<HalfByteElement<-8>>,
    &kCodec<HalfByteElement<0>>,
};
static_assert(std::size(kCodecs) == static_cast<size_t>(DType::kUint4) + 1);

}  // namespace

Dims PositionStrides(DType dtype, DimSpan strides) {
  Dims positions(strides.begin(), strides.end());
  for (size_t axis = 0; IsPacked(dtype) && axis + 1 < positions.size(); ++axis)
    positions[axis] *= 2;
  return positions;
}

const ElementCodec* CodecOf(DType dtype) { return kCodecs[static_cast<size_t>(dtype)]; }

}  // namespace tensorbroker::internal
