// The types of a tensor's elements. Values are in the machine's byte order.

#ifndef TENSORBROKER_DTYPE_H_
#define TENSORBROKER_DTYPE_H_

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "tensorbroker/export.h"

namespace tensorbroker {

enum class DType {
  kUnknown,
  kBool,  // One byte, 0 or 1.
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kFloat8E4M3,  // With no infinity, and 448 as its largest value.
  kFloat8E5M2,
  kInt4,  // Two to a byte along the last axis, low half first. Each row starts a new byte.
  kUint4,
  kFloat8E4M3Fnuz,  // With no infinity and no -0, whose code is NaN. Its largest value is 240.
  kFloat8E5M2Fnuz,  // The same, up to 57,344.
  kFloat8E8M0,      // A power of two, from 2^-127 to 2^127, or NaN.
  kFloat6E2M3,  // Four to three bytes along the last axis, low bits first. A row has whole fours.
  kFloat6E3M2,
  kFloat4E2M1,  // Packed as kInt4 is. These three have no infinity and no NaN.
};

// The width of one element, or 0 if `dtype` is not a type.
TENSORBROKER_EXPORT int BitsOf(DType dtype);

// "float32", "uint8": NumPy's name, where it has one.
TENSORBROKER_EXPORT std::string_view DTypeName(DType dtype);

// Takes DTypeName's names and vendors' tokens, such as "FP32" and "EVXX_INT8", in any letter case.
TENSORBROKER_EXPORT absl::StatusOr<DType> ParseDType(std::string_view token);

// The dtype of a C++ type, or kUnknown.
template <typename T>
constexpr DType DTypeOf() {
  using U = std::remove_cv_t<T>;
  if (std::is_same_v<U, bool>) return DType::kBool;
  if (std::is_same_v<U, float>) return DType::kFloat32;
  if (std::is_same_v<U, double>) return DType::kFloat64;
  if (std::is_same_v<U, std::complex<float>>) return DType::kComplex64;
  if (std::is_same_v<U, std::complex<double>>) return DType::kComplex128;
  if (!std::is_integral_v<U>) return DType::kUnknown;
  constexpr bool kSigned = std::is_signed_v<U>;
  if (sizeof(U) == 1) return kSigned ? DType::kInt8 : DType::kUint8;
  if (sizeof(U) == 2) return kSigned ? DType::kInt16 : DType::kUint16;
  if (sizeof(U) == 4) return kSigned ? DType::kInt32 : DType::kUint32;
  if (sizeof(U) == 8) return kSigned ? DType::kInt64 : DType::kUint64;
  return DType::kUnknown;
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_DTYPE_H_
