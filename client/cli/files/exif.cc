#include "client/cli/files/exif.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <utility>

namespace tensorbroker::cli {
namespace {

// The unsigned number in `width` bytes from `at`, or 0 if they are not all there.
size_t NumberAt(std::string_view bytes, size_t at, size_t width, std::endian order) {
  if (at > bytes.size() || width > bytes.size() - at) return 0;
  size_t number = 0;
  for (size_t i = 0; i < width; ++i) {
    const size_t place = order == std::endian::big ? i : width - 1 - i;
    number = number << 8 | static_cast<uint8_t>(bytes[at + place]);
  }
  return number;
}

}  // namespace

Orientation ExifOrientation(std::string_view exif) {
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

Pixels Upright(Pixels stored, Orientation turn) {
  if (turn == Orientation()) return stored;
  Pixels upright = stored;
  size_t row_step = stored.row_bytes();
  size_t column_step = stored.pixel_bytes();
  if (turn.transpose) {
    std::swap(upright.width, upright.height);
    std::swap(row_step, column_step);
  }
  uint8_t* to = upright.bytes.data();
  for (int y = 0; y < upright.height; ++y) {
    const uint8_t* row = &stored.bytes[(turn.reverse_rows ? upright.height - 1 - y : y) * row_step];
    for (int x = 0; x < upright.width; ++x, to += stored.pixel_bytes()) {
      std::memcpy(to, row + (turn.reverse_columns ? upright.width - 1 - x : x) * column_step,
                  stored.pixel_bytes());
    }
  }
  return upright;
}

}  // namespace tensorbroker::cli
