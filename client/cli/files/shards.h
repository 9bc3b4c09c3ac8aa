// A model in several safetensors files, as transformers saves it. An index in JSON has a
// "weight_map" from each tensor's name to its shard's.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_SHARDS_H_
#define TENSORBROKER_CLIENT_CLI_FILES_SHARDS_H_

#include <filesystem>

#include "client/cli/files/safetensors.h"

namespace tensorbroker::cli {

inline constexpr size_t kMaxShards = 512;  // All are open at once.

// The shards are in `folder`. The set gets the metadata of all of them; of a repeated key, the
// first.
absl::StatusOr<ModelFile> OpenShards(const InputFile& index, const std::filesystem::path& folder);

// No file is replaced until all are written. A tensor larger than a shard has one to itself.
absl::Status SaveShards(absl::Span<const NamedTensor> tensors, const SetMetadata& metadata,
                        const ModelTarget& index, Progress progress);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_SHARDS_H_
