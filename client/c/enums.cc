#include "client/c/enums.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>

namespace tensorbroker::c {
namespace {

template <typename Enum>
struct Numbered {
  int32_t number;
  Enum value;
};

constexpr Numbered<DType> kDTypes[] = {
    {TB_DTYPE_BOOL, DType::kBool},
    {TB_DTYPE_INT8, DType::kInt8},
    {TB_DTYPE_UINT8, DType::kUint8},
    {TB_DTYPE_INT16, DType::kInt16},
    {TB_DTYPE_UINT16, DType::kUint16},
    {TB_DTYPE_INT32, DType::kInt32},
    {TB_DTYPE_UINT32, DType::kUint32},
    {TB_DTYPE_INT64, DType::kInt64},
    {TB_DTYPE_UINT64, DType::kUint64},
    {TB_DTYPE_FLOAT16, DType::kFloat16},
    {TB_DTYPE_BFLOAT16, DType::kBfloat16},
    {TB_DTYPE_FLOAT32, DType::kFloat32},
    {TB_DTYPE_FLOAT64, DType::kFloat64},
    {TB_DTYPE_COMPLEX64, DType::kComplex64},
    {TB_DTYPE_COMPLEX128, DType::kComplex128},
    {TB_DTYPE_FLOAT8_E4M3, DType::kFloat8E4M3},
    {TB_DTYPE_FLOAT8_E5M2, DType::kFloat8E5M2},
    {TB_DTYPE_INT4, DType::kInt4},
    {TB_DTYPE_UINT4, DType::kUint4},
    {TB_DTYPE_FLOAT8_E4M3_FNUZ, DType::kFloat8E4M3Fnuz},
    {TB_DTYPE_FLOAT8_E5M2_FNUZ, DType::kFloat8E5M2Fnuz},
    {TB_DTYPE_FLOAT8_E8M0, DType::kFloat8E8M0},
    {TB_DTYPE_FLOAT6_E2M3, DType::kFloat6E2M3},
    {TB_DTYPE_FLOAT6_E3M2, DType::kFloat6E3M2},
    {TB_DTYPE_FLOAT4_E2M1, DType::kFloat4E2M1},
};

// These have the same numbers.
static_assert(TB_PIXEL_FORMAT_GRAY8 == static_cast<int>(PixelFormat::kGray8) &&
              TB_PIXEL_FORMAT_BGGR16 == static_cast<int>(PixelFormat::kBggr16));

constexpr Numbered<MapMode> kMapModes[] = {
    {TB_MAP_READ, MapMode::kRead},
    {TB_MAP_WRITE, MapMode::kWrite},
    {TB_MAP_READ_WRITE, MapMode::kReadWrite},
};

constexpr Numbered<Access> kAccesses[] = {
    {TB_ACCESS_READ, Access::kRead},
    {TB_ACCESS_READ_WRITE, Access::kReadWrite},
};

constexpr Numbered<Delivery> kDeliveries[] = {
    {TB_DELIVERY_QUEUE, Delivery::kQueue},
    {TB_DELIVERY_LATEST, Delivery::kLatest},
    {TB_DELIVERY_LOSSLESS, Delivery::kLossless},
};

constexpr Numbered<FdType> kFdTypes[] = {
    {TB_FD_TYPE_MEMFD, FdType::kMemfd},
    {TB_FD_TYPE_DMA_BUF, FdType::kDmaBuf},
    {TB_FD_TYPE_VULKAN_OPAQUE, FdType::kVulkanOpaque},
    {TB_FD_TYPE_CUDA, FdType::kCuda},
};

template <typename Enum, size_t kCount>
std::optional<Enum> ValueOf(const Numbered<Enum> (&table)[kCount], int32_t number) {
  for (const Numbered<Enum>& row : table) {
    if (row.number == number) return row.value;
  }
  return std::nullopt;
}

template <typename Enum, size_t kCount>
int32_t NumberOf(const Numbered<Enum> (&table)[kCount], Enum value) {
  for (const Numbered<Enum>& row : table) {
    if (row.value == value) return row.number;
  }
  return 0;
}

// By number. They are copied because a string_view need not end in a NUL.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a copy from the start cannot throw.
const auto kDTypeNames = [] {
  std::array<std::array<char, 32>, std::size(kDTypes) + 1> names = {};
  for (const auto& [number, dtype] : kDTypes) {
    DTypeName(dtype).copy(names[number].data(), names[number].size() - 1);
  }
  return names;
}();

}  // namespace

std::optional<DType> ToDType(tb_dtype dtype) { return ValueOf(kDTypes, dtype); }
std::optional<PixelFormat> ToPixelFormat(tb_pixel_format format) {
  if (format < TB_PIXEL_FORMAT_NV12 || format > TB_PIXEL_FORMAT_BGGR16) return std::nullopt;
  return static_cast<PixelFormat>(format);
}
std::optional<MapMode> ToMapMode(tb_map_mode mode) { return ValueOf(kMapModes, mode); }
std::optional<Access> ToAccess(tb_access access) { return ValueOf(kAccesses, access); }
std::optional<Delivery> ToDelivery(tb_delivery delivery) { return ValueOf(kDeliveries, delivery); }

tb_dtype FromDType(DType dtype) { return NumberOf(kDTypes, dtype); }
tb_pixel_format FromPixelFormat(PixelFormat format) { return static_cast<tb_pixel_format>(format); }
tb_access FromAccess(Access access) { return NumberOf(kAccesses, access); }
tb_fd_type FromFdType(FdType type) { return NumberOf(kFdTypes, type); }

}  // namespace tensorbroker::c

namespace c = tensorbroker::c;

const char* tb_dtype_name(tb_dtype dtype) {
  return c::ToDType(dtype) ? c::kDTypeNames[dtype].data() : "unknown";
}

int tb_dtype_bits(tb_dtype dtype) {
  return tensorbroker::BitsOf(c::ToDType(dtype).value_or(tensorbroker::DType::kUnknown));
}
