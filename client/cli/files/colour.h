// From any pixel format to grey or RGB.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_COLOUR_H_
#define TENSORBROKER_CLIENT_CLI_FILES_COLOUR_H_

#include "absl/status/statusor.h"
#include "client/cli/files/pixels.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

// `tensor` is uint8 or uint16, and [H, W] or [H, W, 1 to 4] after any leading axes of 1. Its
// channels are taken as they are.
absl::StatusOr<Pixels> PixelsOfTensor(const Tensor& tensor);

// `picture` has an ImageTag. See ConvertColour.
absl::StatusOr<Pixels> PixelsOfPicture(const TensorSet& picture);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_COLOUR_H_
