// Loads the demo's picture, with tbctl's private decoders. Your own program would not include this.

#ifndef TENSORBROKER_CLIENT_EXAMPLES_PICTURE_H_
#define TENSORBROKER_CLIENT_EXAMPLES_PICTURE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/input_file.h"
#include "client/cli/files/picture.h"
#include "tensorbroker/tensor_set.h"

namespace examples {

// A PNG or JPEG as RGB, in this process's own memory. It borrows tbctl's decoders.
inline absl::StatusOr<tensorbroker::TensorSet> LoadRgb(const std::string& path) {
  namespace cli = tensorbroker::cli;
  const absl::StatusOr<cli::FileBytes> file = cli::ReadWholeFile(path);
  const absl::StatusOr<cli::Pixels> pixels =
      file.ok() ? cli::DecodePicture(file->text()) : file.status();
  if (!pixels.ok()) {
    return absl::InvalidArgumentError("cannot read " + path +
                                      " as a picture: " + std::string(pixels.status().message()));
  }
  const bool grey = pixels->channels < 3;
  return cli::WrapPixels(
      pixels->Narrow().Select(grey ? std::vector{0, 0, 0} : std::vector{0, 1, 2}));
}

}  // namespace examples

#endif  // TENSORBROKER_CLIENT_EXAMPLES_PICTURE_H_
