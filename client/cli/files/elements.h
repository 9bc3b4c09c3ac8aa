// A tensor's elements as files have them: in C order, with no gaps.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_ELEMENTS_H_
#define TENSORBROKER_CLIENT_CLI_FILES_ELEMENTS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "tensorbroker/tensor.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

// Whether the CPU can only copy memory of this kind.
inline bool IsOnGpu(std::string_view memory) { return memory.starts_with("cuda"); }

// The set itself, or a copy of it in this process if it is on a GPU.
absl::StatusOr<TensorSet> OnHost(const TensorSet& set);

struct DenseElements {
  TensorMapping mapping;
  std::string_view bytes;  // In `mapping`.

  // The tensor's own memory if that has no gaps or is tiled, and else a copy.
  static absl::StatusOr<DenseElements> Of(const Tensor& tensor);
};

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_ELEMENTS_H_
