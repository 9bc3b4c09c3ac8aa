// The safetensors format: a little-endian 64-bit length, a JSON header of that many bytes, and the
// tensors' elements, which must cover the rest of the file with no gap and no overlap.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_SAFETENSORS_H_
#define TENSORBROKER_CLIENT_CLI_FILES_SAFETENSORS_H_

#include "client/cli/files/input_file.h"
#include "client/cli/files/model_file.h"
#include "client/cli/files/output_file.h"

namespace tensorbroker::cli {

using SetMetadata = decltype(LayoutSpec::metadata);

absl::StatusOr<ModelFile> OpenSafetensors(InputFile file);

absl::Status WriteSafetensors(absl::Span<const NamedTensor> tensors, const SetMetadata& metadata,
                              const OutputFile& file, Progress progress);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_SAFETENSORS_H_
