#ifndef TENSORBROKER_CLIENT_CLI_FILES_NPY_H_
#define TENSORBROKER_CLIENT_CLI_FILES_NPY_H_

#include "absl/status/statusor.h"
#include "client/cli/files/file_io.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

// The array in a .npy file, in C order and this machine's byte order. It may keep `file` and
// change its bytes.
absl::StatusOr<TensorSet> DecodeNpy(const FileBytes& file);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_NPY_H_
