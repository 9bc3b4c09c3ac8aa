// PNG and JPEG files as tensors.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_PICTURE_H_
#define TENSORBROKER_CLIENT_CLI_FILES_PICTURE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/pixels.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

// The contents say which of the two formats it is.
absl::StatusOr<Pixels> DecodePicture(std::string_view file);

// [H, W] if it is grey, else [H, W, C].
absl::StatusOr<TensorSet> WrapPixels(Pixels pixels);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_PICTURE_H_
