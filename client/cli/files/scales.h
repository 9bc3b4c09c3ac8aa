// Quantisation in a model's file, whose format has no place for it. It is JSON:
//
//   {"weight": {"scales": [0.5], "zero_points": [3], "axis": -1}}

#ifndef TENSORBROKER_CLIENT_CLI_FILES_SCALES_H_
#define TENSORBROKER_CLIENT_CLI_FILES_SCALES_H_

#include <string>
#include <string_view>

#include "client/cli/files/model_file.h"

namespace tensorbroker::cli {

// Its key in the metadata of a .safetensors file, and its member in a .npz.
inline constexpr char kScalesKey[] = "tensorbroker.quantization";

// Empty if none of them is quantised.
std::string FormatScales(absl::Span<const NamedTensor> tensors);

// An entry whose tensor has been taken out of the file is ignored.
absl::Status ApplyScales(std::string_view text, absl::Span<TensorSpec> tensors);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_SCALES_H_
