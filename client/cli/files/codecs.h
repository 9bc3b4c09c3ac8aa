// PNG by libpng, and JPEG by libjpeg-turbo.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_CODECS_H_
#define TENSORBROKER_CLIENT_CLI_FILES_CODECS_H_

#include <csetjmp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/pixels.h"

namespace tensorbroker::cli {

// A palette becomes its colours, and fewer than 8 bits become 8.
absl::StatusOr<Pixels> DecodePng(std::string_view file);
absl::StatusOr<std::string> EncodePng(const Pixels& pixels);

// Grey or RGB, turned upright.
absl::StatusOr<Pixels> DecodeJpeg(std::string_view file);
// It leaves out alpha, and all but the top 8 bits.
absl::StatusOr<std::string> EncodeJpeg(const Pixels& pixels);

// Both libraries report an error by a longjmp to `target`, and this then gives false. No destructor
// runs on the way, so `calls` must have no variable that needs one.
template <typename Calls>
bool CallOrJump(std::jmp_buf& target, const Calls& calls) {
  if (setjmp(target) != 0) return false;
  calls();
  return true;
}

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_CODECS_H_
