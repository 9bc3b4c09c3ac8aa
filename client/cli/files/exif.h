// Which way up a camera was held.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_EXIF_H_
#define TENSORBROKER_CLIENT_CLI_FILES_EXIF_H_

#include <string_view>

#include "client/cli/files/pixels.h"

namespace tensorbroker::cli {

// How to make stored pixels upright: swap rows and columns first, then reverse either.
struct Orientation {
  bool transpose = false;
  bool reverse_rows = false;
  bool reverse_columns = false;

  bool operator==(const Orientation&) const = default;
};

// The orientation in EXIF data, which starts at its TIFF header. Damaged data is taken to mean that
// the picture is upright.
Orientation ExifOrientation(std::string_view exif);

Pixels Upright(Pixels stored, Orientation turn);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_EXIF_H_
