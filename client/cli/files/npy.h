#ifndef TENSORBROKER_CLIENT_CLI_FILES_NPY_H_
#define TENSORBROKER_CLIENT_CLI_FILES_NPY_H_

#include "absl/status/statusor.h"
#include "client/cli/files/input_file.h"
#include "client/cli/files/npy_header.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::cli {

// The array in a .npy file, in C order and this machine's byte order. It may keep `file` and
// change its bytes.
absl::StatusOr<TensorSet> DecodeNpy(const FileBytes& file);

// Fails unless the header's array is a tensor of just `size` bytes.
absl::Status CheckNpySize(const NpyHeader& header, uint64_t size);

// Puts the elements that follow the header into C order and this machine's byte order.
absl::Status PutInOrder(const NpyHeader& header, absl::Span<char> elements);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_NPY_H_
