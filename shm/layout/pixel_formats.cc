#include "shm/layout/pixel_formats.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "shm/layout/arithmetic.h"
#include "shm/text.h"
#include "tensorbroker/image.h"

namespace tensorbroker {
namespace {

using internal::PixelFormatInfo;
using internal::PlaneInfo;

constexpr PlaneInfo kOne[] = {{"pixels"}};
constexpr PlaneInfo kThree[] = {{"pixels", 3}};
constexpr PlaneInfo kFour[] = {{"pixels", 4}};
constexpr PlaneInfo kPacked422[] = {{.name = "pixels", .channels = 2, .in_pairs = true}};
constexpr PlaneInfo kSemiPlanar420[] = {{"Y"}, {"UV", 2, 2, 2}};
constexpr PlaneInfo kSemiPlanar420Swapped[] = {{"Y"}, {"VU", 2, 2, 2}};
constexpr PlaneInfo kSemiPlanar422[] = {{"Y"}, {"UV", 2, 2}};
constexpr PlaneInfo kSemiPlanar422Swapped[] = {{"Y"}, {"VU", 2, 2}};
constexpr PlaneInfo kSemiPlanar444[] = {{"Y"}, {"UV", 2}};
constexpr PlaneInfo kPlanar420[] = {{"Y"}, {"U", 0, 2, 2}, {"V", 0, 2, 2}};
constexpr PlaneInfo kPlanar420Swapped[] = {{"Y"}, {"V", 0, 2, 2}, {"U", 0, 2, 2}};
constexpr PlaneInfo kPlanar422[] = {{"Y"}, {"U", 0, 2}, {"V", 0, 2}};
constexpr PlaneInfo kPlanar444[] = {{"Y"}, {"U"}, {"V"}};

// DRM names a little-endian word from its top, so its RGB orders read backwards. The kernel has no
// codes for Bayer formats; these are libcamera's.
constexpr PixelFormatInfo kPixelFormats[] = {
    {PixelFormat::kNv12, "NV12", "NV12", DType::kUint8, kSemiPlanar420},
    {PixelFormat::kI420, "I420", "YU12", DType::kUint8, kPlanar420},
    {PixelFormat::kYuyv, "YUYV", "YUYV", DType::kUint8, kPacked422},
    {PixelFormat::kRgb, "RGB", "BG24", DType::kUint8, kThree, "RGB"},
    {PixelFormat::kBgr, "BGR", "RG24", DType::kUint8, kThree, "BGR"},
    {PixelFormat::kRgba, "RGBA", "AB24", DType::kUint8, kFour, "RGBA"},
    {PixelFormat::kGray8, "GRAY8", "R8  ", DType::kUint8, kOne, "Y"},
    {PixelFormat::kGray16, "GRAY16", "R16 ", DType::kUint16, kOne, "Y"},
    {PixelFormat::kP010, "P010", "P010", DType::kUint16, kSemiPlanar420},
    {PixelFormat::kNv21, "NV21", "NV21", DType::kUint8, kSemiPlanar420Swapped},
    {PixelFormat::kNv16, "NV16", "NV16", DType::kUint8, kSemiPlanar422},
    {PixelFormat::kNv61, "NV61", "NV61", DType::kUint8, kSemiPlanar422Swapped},
    {PixelFormat::kNv24, "NV24", "NV24", DType::kUint8, kSemiPlanar444},
    {PixelFormat::kYv12, "YV12", "YV12", DType::kUint8, kPlanar420Swapped},
    {PixelFormat::kI422, "I422", "YU16", DType::kUint8, kPlanar422},
    {PixelFormat::kY444, "Y444", "YU24", DType::kUint8, kPlanar444},
    {PixelFormat::kUyvy, "UYVY", "UYVY", DType::kUint8, kPacked422},
    {PixelFormat::kYvyu, "YVYU", "YVYU", DType::kUint8, kPacked422},
    {PixelFormat::kBgra, "BGRA", "AR24", DType::kUint8, kFour, "BGRA"},
    {PixelFormat::kArgb, "ARGB", "BA24", DType::kUint8, kFour, "ARGB"},
    {PixelFormat::kAbgr, "ABGR", "RA24", DType::kUint8, kFour, "ABGR"},
    {PixelFormat::kRgbx, "RGBX", "XB24", DType::kUint8, kFour, "RGBX"},
    {PixelFormat::kBgrx, "BGRX", "XR24", DType::kUint8, kFour, "BGRX"},
    {PixelFormat::kXrgb, "XRGB", "BX24", DType::kUint8, kFour, "XRGB"},
    {PixelFormat::kXbgr, "XBGR", "RX24", DType::kUint8, kFour, "XBGR"},
    {PixelFormat::kRgb565, "RGB565", "RG16", DType::kUint16, kOne},
    {PixelFormat::kRggb8, "RGGB8", "RGGB", DType::kUint8, kOne},
    {PixelFormat::kGrbg8, "GRBG8", "GRBG", DType::kUint8, kOne},
    {PixelFormat::kGbrg8, "GBRG8", "GBRG", DType::kUint8, kOne},
    {PixelFormat::kBggr8, "BGGR8", "BA81", DType::kUint8, kOne},
    {PixelFormat::kRggb16, "RGGB16", "RGB6", DType::kUint16, kOne},
    {PixelFormat::kGrbg16, "GRBG16", "GR16", DType::kUint16, kOne},
    {PixelFormat::kGbrg16, "GBRG16", "GB16", DType::kUint16, kOne},
    {PixelFormat::kBggr16, "BGGR16", "BYR2", DType::kUint16, kOne},
};

}  // namespace

const PixelFormatInfo* internal::InfoOf(PixelFormat format) {
  const auto* const info = std::ranges::find(kPixelFormats, format, &PixelFormatInfo::format);
  return info == std::end(kPixelFormats) ? nullptr : info;
}

std::string_view PixelFormatName(PixelFormat format) {
  const PixelFormatInfo* const info = internal::InfoOf(format);
  return info == nullptr ? "unknown" : info->name;
}

absl::StatusOr<PixelFormat> ParsePixelFormat(std::string_view name) {
  const std::string upper = absl::AsciiStrToUpper(std::string(name));
  std::string known;
  for (const PixelFormatInfo& info : kPixelFormats) {
    if (info.name == upper) return info.format;
    absl::StrAppend(&known, " ", std::string(info.name));
  }
  return internal::Invalid("%s is not a pixel format; use one of%s", Quote(name), known);
}

uint32_t DrmFourcc(PixelFormat format) {
  const PixelFormatInfo* const info = internal::InfoOf(format);
  if (info == nullptr) return 0;
  const std::string_view code = info->drm_fourcc;
  return code[0] | code[1] << 8 | code[2] << 16 | code[3] << 24;
}

}  // namespace tensorbroker
