#include "client/cli/files/picture_metadata.h"

#include <zlib.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

using std::string_view_literals::operator""sv;

// The unsigned number in `width` bytes from `at`, or 0 if they are not all there.
size_t NumberAt(std::string_view bytes, size_t at, size_t width,
                std::endian order = std::endian::big) {
  if (at > bytes.size() || width > bytes.size() - at) return 0;
  size_t number = 0;
  for (size_t i = 0; i < width; ++i) {
    const size_t place = order == std::endian::big ? i : width - 1 - i;
    number = number << 8 | static_cast<uint8_t>(bytes[at + place]);
  }
  return number;
}

// A JPEG's segments, up to its first scan.
struct JpegHeader {
  std::string_view exif;  // The TIFF structure in its first EXIF segment, or nothing.
  size_t size = 2;
};

JpegHeader HeaderOf(std::string_view jpeg) {
  constexpr size_t kApp1 = 0xffe1, kStartOfScan = 0xffda, kFill = 0xffff;
  constexpr std::string_view kExifHeader = "Exif\0\0"sv;
  JpegHeader header;
  for (size_t& at = header.size; at + 4 <= jpeg.size() && jpeg[at] == '\xff';) {
    const size_t marker = NumberAt(jpeg, at, 2);
    const size_t length = NumberAt(jpeg, at + 2, 2);  // It counts its own two bytes.
    if (marker == kStartOfScan || length < 2) break;
    const std::string_view body = jpeg.substr(at + 4, length - 2);
    if (marker == kApp1 && body.starts_with(kExifHeader) && header.exif.empty())
      header.exif = body.substr(kExifHeader.size());
    at += marker == kFill ? 1 : 2 + length;
  }
  return header;
}

}  // namespace

absl::Status CheckPngChecksums(std::string_view png) {
  constexpr size_t kSignatureBytes = 8, kFrameBytes = 12;  // A length, a type and a checksum.
  for (size_t at = kSignatureBytes; at + kFrameBytes <= png.size();) {
    const size_t length = NumberAt(png, at, 4);
    const std::string_view type = png.substr(at + 4, 4);
    if (type == "IEND" || length > png.size() - at - kFrameBytes) break;
    const bool needed = absl::ascii_isupper(type[0]);
    if (needed && crc32_z(0, reinterpret_cast<const Bytef*>(&png[at + 4]), 4 + length) !=
                      NumberAt(png, at + 8 + length, 4)) {
      return absl::InvalidArgumentError(absl::StrCat("the picture is damaged: its chunk ",
                                                     Quote(type), " at byte ", at,
                                                     " differs from its checksum; get a new copy"));
    }
    at += kFrameBytes + length;
  }
  return absl::OkStatus();
}

absl::Status CheckJpegEnd(std::string_view jpeg) {
  // A thumbnail in the header has an end of its own. In a scan, no byte after 0xff is 0xd9.
  if (jpeg.find("\xff\xd9", HeaderOf(jpeg).size) != std::string_view::npos) return absl::OkStatus();
  return absl::InvalidArgumentError("the picture is truncated: it has no end marker");
}

Orientation JpegOrientation(std::string_view jpeg) {
  constexpr size_t kOrientationTag = 0x112, kEntryBytes = 12;
  // By the tag's value, which starts at 1.
  constexpr Orientation kOrientations[] = {{},
                                           {},
                                           {false, false, true},
                                           {false, true, true},
                                           {false, true, false},
                                           {true, false, false},
                                           {true, false, true},
                                           {true, true, true},
                                           {true, true, false}};
  const std::string_view exif = HeaderOf(jpeg).exif;
  const std::endian order = exif.starts_with("II") ? std::endian::little : std::endian::big;
  const size_t directory = NumberAt(exif, 4, 4, order);
  for (size_t i = 0; i < NumberAt(exif, directory, 2, order); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (NumberAt(exif, entry, 2, order) != kOrientationTag) continue;
    const size_t value = NumberAt(exif, entry + 8, 2, order);
    return value < std::size(kOrientations) ? kOrientations[value] : Orientation();
  }
  return {};
}

}  // namespace tensorbroker::cli
