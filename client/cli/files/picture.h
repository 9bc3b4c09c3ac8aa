// PNG and JPEG, by stb.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_PICTURE_H_
#define TENSORBROKER_CLIENT_CLI_FILES_PICTURE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

inline constexpr int64_t kMaxPicturePixels = int64_t{1} << 27;

// [H, W] if it is grey, else [H, W, C]; uint16 for a 16-bit PNG, else uint8. A palette becomes its
// colours, and a JPEG is turned upright. The contents say which of the two formats it is.
absl::StatusOr<TensorSet> DecodePicture(std::string_view file);

// `tensor` is uint8 [H, W] or [H, W, 1 to 4], after any leading axes of 1.
absl::StatusOr<std::string> EncodePng(const Tensor& tensor);
absl::StatusOr<std::string> EncodeJpeg(const Tensor& tensor);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_PICTURE_H_
