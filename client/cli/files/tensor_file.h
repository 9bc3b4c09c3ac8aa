// Tensors from and to files of any format. Errors name the file.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_TENSOR_FILE_H_
#define TENSORBROKER_CLIENT_CLI_FILES_TENSOR_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

enum class FileFormat { kByEnding, kNpy, kPng, kJpeg, kRaw };

struct TensorFile {
  std::string path;
  FileFormat format = FileFormat::kByEnding;
};

// Whether its ending is that of a model's file, which these functions would take for raw bytes.
bool NamedAsModel(const TensorFile& file);

// One dense tensor, in this process's memory. Raw bytes are uint8 [N].
absl::StatusOr<TensorSet> LoadTensorFile(const TensorFile& file);

// The tensor with this name, or else at this position. With neither, the set's only one.
absl::StatusOr<Tensor> ChooseTensor(const TensorSet& set, const std::string& name);

// Saves the elements of ChooseTensor(set, tensor_name), with no gaps. As raw bytes and with no
// name, a set of several tensors is saved as its whole buffers.
absl::Status SaveTensorFile(const TensorSet& set, const std::string& tensor_name,
                            const TensorFile& file);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_TENSOR_FILE_H_
