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
    {PixelFormat::kNv12, DType::kUint8, "NV12", "NV12", kSemiPlanar420},
    {PixelFormat::kI420, DType::kUint8, "I420", "YU12", kPlanar420},
    {PixelFormat::kYuyv, DType::kUint8, "YUYV", "YUYV", kPacked422},
    {PixelFormat::kRgb, DType::kUint8, "RGB", "BG24", kThree, "RGB"},
    {PixelFormat::kBgr, DType::kUint8, "BGR", "RG24", kThree, "BGR"},
    {PixelFormat::kRgba, DType::kUint8, "RGBA", "AB24", kFour, "RGBA"},
    {PixelFormat::kGray8, DType::kUint8, "GRAY8", "R8  ", kOne, "Y"},
    {PixelFormat::kGray16, DType::kUint16, "GRAY16", "R16 ", kOne, "Y"},
    {PixelFormat::kP010, DType::kUint16, "P010", "P010", kSemiPlanar420},
    {PixelFormat::kNv21, DType::kUint8, "NV21", "NV21", kSemiPlanar420Swapped},
    {PixelFormat::kNv16, DType::kUint8, "NV16", "NV16", kSemiPlanar422},
    {PixelFormat::kNv61, DType::kUint8, "NV61", "NV61", kSemiPlanar422Swapped},
    {PixelFormat::kNv24, DType::kUint8, "NV24", "NV24", kSemiPlanar444},
    {PixelFormat::kYv12, DType::kUint8, "YV12", "YV12", kPlanar420Swapped},
    {PixelFormat::kI422, DType::kUint8, "I422", "YU16", kPlanar422},
    {PixelFormat::kY444, DType::kUint8, "Y444", "YU24", kPlanar444},
    {PixelFormat::kUyvy, DType::kUint8, "UYVY", "UYVY", kPacked422},
    {PixelFormat::kYvyu, DType::kUint8, "YVYU", "YVYU", kPacked422},
    {PixelFormat::kBgra, DType::kUint8, "BGRA", "AR24", kFour, "BGRA"},
    {PixelFormat::kArgb, DType::kUint8, "ARGB", "BA24", kFour, "ARGB"},
    {PixelFormat::kAbgr, DType::kUint8, "ABGR", "RA24", kFour, "ABGR"},
    {PixelFormat::kRgbx, DType::kUint8, "RGBX", "XB24", kFour, "RGBX"},
    {PixelFormat::kBgrx, DType::kUint8, "BGRX", "XR24", kFour, "BGRX"},
    {PixelFormat::kXrgb, DType::kUint8, "XRGB", "BX24", kFour, "XRGB"},
    {PixelFormat::kXbgr, DType::kUint8, "XBGR", "RX24", kFour, "XBGR"},
    {PixelFormat::kRgb565, DType::kUint16, "RGB565", "RG16", kOne},
    {PixelFormat::kRggb8, DType::kUint8, "RGGB8", "RGGB", kOne},
    {PixelFormat::kGrbg8, DType::kUint8, "GRBG8", "GRBG", kOne},
    {PixelFormat::kGbrg8, DType::kUint8, "GBRG8", "GBRG", kOne},
    {PixelFormat::kBggr8, DType::kUint8, "BGGR8", "BA81", kOne},
    {PixelFormat::kRggb16, DType::kUint16, "RGGB16", "RGB6", kOne},
    {PixelFormat::kGrbg16, DType::kUint16, "GRBG16", "GR16", kOne},
    {PixelFormat::kGbrg16, DType::kUint16, "GBRG16", "GB16", kOne},
    {PixelFormat::kBggr16, DType::kUint16, "BGGR16", "BYR2", kOne},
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

size_t PlaneCount(PixelFormat format) {
  const PixelFormatInfo* const info = internal::InfoOf(format);
  return info == nullptr ? 0 : info->planes.size();
}

uint32_t DrmFourcc(PixelFormat format) {
  const PixelFormatInfo* const info = internal::InfoOf(format);
  if (info == nullptr) return 0;
  const std::string_view code = info->drm_fourcc;
  return code[0] | code[1] << 8 | code[2] << 16 | code[3] << 24;
}

}  // namespace tensorbroker
