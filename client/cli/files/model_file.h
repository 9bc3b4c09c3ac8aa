// Files of many named tensors: .safetensors, whole or in shards, and .npz. Errors name the file.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_MODEL_FILE_H_
#define TENSORBROKER_CLIENT_CLI_FILES_MODEL_FILE_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

// Called with the number of bytes moved since its last call. If it returns an error, the work
// stops.
using Progress = absl::FunctionRef<absl::Status(uint64_t)>;

// The most that is moved between two such reports.
inline constexpr size_t kBytesPerReport = 16 << 20;

// An open file, whose headers have been read and checked.
struct ModelFile {
  // Fills memory of just one tensor's size with its elements.
  using Reader = std::function<absl::Status(absl::Span<char>, Progress)>;

  LayoutSpec spec;                 // Dense tensors with names, in the file's order.
  std::vector<Reader> readers;     // One for each.
  std::vector<std::string> texts;  // The names of members that are left out, since they are text.
};

// `path` may also be the index of shards, or a folder that has one model. `spec` is completed.
absl::StatusOr<ModelFile> OpenModelFile(const std::string& path);

// `set` has the file's layout.
absl::Status ReadModelFile(const ModelFile& file, const TensorSet& set, Progress progress);

// A tensor of a set, with the name that it has in a file.
struct NamedTensor {
  std::string name;
  Tensor tensor;
};

enum class ModelFormat { kByEnding, kSafetensors, kNpz };

struct ModelTarget {
  std::string path;  // One that ends in .json is an index, and the shards go beside it.
  ModelFormat format = ModelFormat::kByEnding;
  uint64_t shard_mib = 4096;
};

// A tensor with no name gets its position as one. Gives the format that it wrote.
absl::StatusOr<ModelFormat> SaveModelFile(const TensorSet& set, const ModelTarget& target,
                                          Progress progress);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_MODEL_FILE_H_
