#include "tensorbroker/dtype.h"

#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "shm/layout/arithmetic.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

struct DTypeRow {
  int bits;
  std::string_view name;
  std::array<std::string_view, 4> aliases = {};
};

// In the order of DType.
constexpr DTypeRow kDTypeRows[] = {
    {0, "unknown"},
    {8, "bool", {"boolean", "bool8"}},
    {8, "int8", {"i8", "s8"}},
    {8, "uint8", {"u8"}},
    {16, "int16", {"i16", "s16"}},
    {16, "uint16", {"u16"}},
    {32, "int32", {"i32", "s32"}},
    {32, "uint32", {"u32"}},
    {64, "int64", {"i64", "s64"}},
    {64, "uint64", {"u64"}},
    {16, "float16", {"f16", "fp16", "half"}},
    {16, "bfloat16", {"bf16"}},
    {32, "float32", {"f32", "fp32", "float"}},
    {64, "float64", {"f64", "fp64", "double"}},
    {64, "complex64", {"c64"}},
    {128, "complex128", {"c128"}},
    {8, "float8_e4m3fn", {"f8e4m3", "float8_e4m3", "fp8_e4m3"}},
    {8, "float8_e5m2", {"f8e5m2", "fp8_e5m2"}},
    {4, "int4", {"i4", "s4"}},
    {4, "uint4", {"u4"}},
    {8, "float8_e4m3fnuz", {"float8_e4m3_fnuz"}},
    {8, "float8_e5m2fnuz", {"float8_e5m2_fnuz"}},
    {8, "float8_e8m0fnu", {"f8e8m0", "float8_e8m0"}},
    {6, "float6_e2m3fn", {"float6_e2m3"}},
    {6, "float6_e3m2fn", {"float6_e3m2"}},
    {4, "float4_e2m1fn", {"f4e2m1", "float4_e2m1"}},
};
static_assert(std::size(kDTypeRows) == static_cast<size_t>(internal::kLastDType) + 1);

const DTypeRow& RowOf(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return kDTypeRows[index < std::size(kDTypeRows) ? index : 0];
}

}  // namespace

int BitsOf(DType dtype) { return RowOf(dtype).bits; }

std::string_view DTypeName(DType dtype) { return RowOf(dtype).name; }

absl::StatusOr<DType> ParseDType(std::string_view token) {
  const std::string lower = absl::AsciiStrToLower(std::string(token));
  const std::string bare(absl::StripPrefix(absl::StripPrefix(lower, "evxx_"), "vx_type_"));
  std::string names;
  for (size_t index = 1; index < std::size(kDTypeRows); ++index) {
    const DTypeRow& row = kDTypeRows[index];
    bool matches = bare == row.name;
    for (std::string_view alias : row.aliases) matches |= !alias.empty() && bare == alias;
    if (matches) return static_cast<DType>(index);
    names.append(index == 1 ? "" : ", ").append(row.name);
  }
  return internal::Invalid("%s is not a dtype; use one of %s", Quote(token), names);
}

}  // namespace tensorbroker
