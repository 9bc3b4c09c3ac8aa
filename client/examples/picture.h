// Stands in for a camera's sensor.

#ifndef TENSORBROKER_CLIENT_EXAMPLES_PICTURE_H_
#define TENSORBROKER_CLIENT_EXAMPLES_PICTURE_H_

#include <stb_image.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tensorbroker/image.h"
#include "tensorbroker/tensor_set.h"

namespace examples {

// Any picture as RGB, in this process's own memory.
inline absl::StatusOr<tensorbroker::TensorSet> LoadRgb(const std::string& path) {
  int width = 0, height = 0, channels = 0;
  const std::shared_ptr<void> pixels(stbi_load(path.c_str(), &width, &height, &channels, 3),
                                     stbi_image_free);
  if (pixels == nullptr) {
    return absl::InvalidArgumentError("cannot read " + path +
                                      " as a picture: " + stbi_failure_reason());
  }
  return tensorbroker::TensorSet::Wrap(
      tensorbroker::Rgb(width, height),
      {{.data = pixels.get(), .size = size_t{3} * width * height, .holder = pixels}});
}

}  // namespace examples

#endif  // TENSORBROKER_CLIENT_EXAMPLES_PICTURE_H_
