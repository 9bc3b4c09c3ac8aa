// NumPy's .npz: a zip archive with a .npy file for each array. By libzip.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_NPZ_H_
#define TENSORBROKER_CLIENT_CLI_FILES_NPZ_H_

#include "client/cli/files/input_file.h"
#include "client/cli/files/model_file.h"
#include "client/cli/files/output_file.h"

namespace tensorbroker::cli {

absl::StatusOr<ModelFile> OpenNpz(InputFile file);

// It is not compressed, as numpy.savez's is not.
absl::Status WriteNpz(absl::Span<const NamedTensor> tensors, const OutputFile& file,
                      Progress progress);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_NPZ_H_
