#include "client/src/tensor/element.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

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

// The code of an element that has kBits. A packed one's position is in bits.
template <int kBits>
int LoadCode(const std::byte* base, int64_t position) {
  if constexpr (kBits >= 8) {
    return LoadAs<std::conditional_t<kBits == 8, uint8_t, uint16_t>>(base + position);
  } else {
    const std::byte* const first = base + position / 8;
    const int shift = static_cast<int>(position % 8);
    const int next = shift + kBits > 8 ? std::to_integer<int>(first[1]) : 0;
    return (std::to_integer<int>(*first) | next << 8) >> shift & ((1 << kBits) - 1);
  }
}

template <int kBits>
void StoreCode(std::byte* base, int64_t position, int code) {
  if constexpr (kBits >= 8) {
    StoreAs(base + position, static_cast<std::conditional_t<kBits == 8, uint8_t, uint16_t>>(code));
  } else {
    std::byte* const first = base + position / 8;
    const int shift = static_cast<int>(position % 8);
    const int changes = ((code ^ LoadCode<kBits>(base, position)) & ((1 << kBits) - 1)) << shift;
    *first ^= static_cast<std::byte>(changes);
    if (shift + kBits > 8) first[1] ^= static_cast<std::byte>(changes >> 8);
  }
}

template <int kMin>
struct HalfByteElement {
  static constexpr bool kFloating = false;

  static double Load(const std::byte* base, int64_t position) {
    const int bits = LoadCode<4>(base, position);
    return bits > kMin + 15 ? bits - 16 : bits;
  }

  static void Store(std::byte* base, int64_t position, double value) {
    StoreCode<4>(base, position,
                 static_cast<int>(std::nearbyint(std::clamp<double>(value, kMin, kMin + 15))));
  }
};

// Which codes of a float are not numbers.
enum class Specials {
  kIeee,          // Those whose exponent is all ones.
  kAllOnes,       // Only that one, which is NaN.
  kNegativeZero,  // Only that one, which is NaN. The exponent's bias is one more.
  kNone,          // A NaN is stored as 0.
};

// A sign, an exponent and kFraction bits.
template <int kBits, int kFraction, Specials kSpecials>
struct SmallFloatElement {
  static constexpr bool kFloating = true;
  static constexpr bool kHasInfinity = kSpecials == Specials::kIeee;
  static constexpr bool kOneZero = kSpecials == Specials::kNegativeZero;
  static constexpr int kSign = 1 << (kBits - 1);
  static constexpr int kOne = 1 << kFraction;
  static constexpr int kBias = kSign / kOne / 2 - (kOneZero ? 0 : 1);
  static constexpr int kNan = kOneZero ? kSign : kSpecials == Specials::kNone ? 0 : kSign - 1;
  static constexpr int kLargest = kSign - 1 -
                                  (kHasInfinity                      ? kOne
                                   : kSpecials == Specials::kAllOnes ? 1
                                                                     : 0);

  static double Load(const std::byte* base, int64_t position) {
    const int bits = LoadCode<kBits>(base, position);
    if (kOneZero && bits == kNan) return std::nan("");
    const int code = bits & ~kSign;
    const int exponent = std::max(code / kOne, 1);
    double value = std::ldexp(code - (exponent - 1) * kOne, exponent - kBias - kFraction);
    if (code > kLargest) value = kHasInfinity && code == kLargest + 1 ? HUGE_VAL : std::nan("");
    return (bits & kSign) != 0 ? -value : value;
  }

  static void Store(std::byte* base, int64_t position, double value) {
    const int code = CodeOf(std::fabs(value));
    const bool negative = std::signbit(value) && (!kOneZero || code != 0);
    StoreCode<kBits>(base, position, code | (negative ? kSign : 0));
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

// An exponent alone.
struct PowerOfTwoElement {
  static constexpr bool kFloating = true;
  static constexpr int kBias = 127;
  static constexpr int kNan = 255;

  static double Load(const std::byte* base, int64_t position) {
    const int code = LoadCode<8>(base, position);
    return code == kNan ? std::nan("") : std::ldexp(1, code - kBias);
  }

  static void Store(std::byte* base, int64_t position, double value) {
    if (std::isnan(value)) return StoreCode<8>(base, position, kNan);
    value = std::clamp(value, 0x1p-127, 0x1p127);
    const int exponent = std::ilogb(value);
    const bool up = std::ldexp(value, -exponent) >= 1.5;
    StoreCode<8>(base, position, exponent + (up ? 1 : 0) + kBias);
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
    &kCodec<SmallFloatElement<16, 10, Specials::kIeee>>,
    &kCodec<SmallFloatElement<16, 7, Specials::kIeee>>,
    &kCodec<NativeElement<float>>,
    &kCodec<NativeElement<double>>,
    nullptr,
    nullptr,
    &kCodec<SmallFloatElement<8, 3, Specials::kAllOnes>>,
    &kCodec<SmallFloatElement<8, 2, Specials::kIeee>>,
    &kCodec<HalfByteElement<-8>>,
    &kCodec<HalfByteElement<0>>,
    &kCodec<SmallFloatElement<8, 3, Specials::kNegativeZero>>,
    &kCodec<SmallFloatElement<8, 2, Specials::kNegativeZero>>,
    &kCodec<PowerOfTwoElement>,
    &kCodec<SmallFloatElement<6, 3, Specials::kNone>>,
    &kCodec<SmallFloatElement<6, 2, Specials::kNone>>,
    &kCodec<SmallFloatElement<4, 1, Specials::kNone>>,
};
static_assert(std::size(kCodecs) == static_cast<size_t>(kLastDType) + 1);

}  // namespace

Dims PositionStrides(DType dtype, DimSpan strides) {
  Dims positions(strides.begin(), strides.end());
  for (size_t axis = 0; IsPacked(dtype) && axis < positions.size(); ++axis)
    positions[axis] *= axis + 1 < positions.size() ? 8 : BitsOf(dtype);
  return positions;
}

const ElementCodec* CodecOf(DType dtype) { return kCodecs[static_cast<size_t>(dtype)]; }

}  // namespace tensorbroker::internal
