// What PNG and JPEG files say about their pixels, and stb does not read.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_PICTURE_METADATA_H_
#define TENSORBROKER_CLIENT_CLI_FILES_PICTURE_METADATA_H_

#include <string_view>

#include "absl/status/status.h"

namespace tensorbroker::cli {

// Fails if a chunk that the pixels need differs from its checksum. Truncation is the decoder's to
// find.
absl::Status CheckPngChecksums(std::string_view png);

// Fails if the file stops before its end marker. Some versions of stb would invent the rest.
absl::Status CheckJpegEnd(std::string_view jpeg);

// How to make stored pixels upright: swap rows and columns first, then reverse either.
struct Orientation {
  bool transpose = false;
  bool reverse_rows = false;
  bool reverse_columns = false;

  bool operator==(const Orientation&) const = default;
};

// What its EXIF data says. If that is absent or damaged, the picture is upright already.
Orientation JpegOrientation(std::string_view jpeg);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_PICTURE_METADATA_H_
