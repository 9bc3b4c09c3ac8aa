#include "client/cli/files/shards.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "client/cli/files/json.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

using internal::Invalid;

// For each shard, the tensors that it must have.
using ShardContents = std::map<std::string, std::set<std::string>>;

bool StaysInItsFolder(const std::string& shard) {
  const std::filesystem::path path = shard;
  return !shard.empty() && IsPlainText(shard) && path.is_relative() &&
         std::count(path.begin(), path.end(), "..") == 0;
}

absl::StatusOr<ShardContents> ReadIndex(const InputFile& index) {
  if (index.size > kMaxJsonBytes) {
    return Invalid("it has %d bytes, and an index may have %d", index.size, kMaxJsonBytes);
  }
  TB_ASSIGN_OR_RETURN(const std::string text, index.ReadUpTo(0, kMaxJsonBytes));
  TB_ASSIGN_OR_RETURN(const nlohmann::json parsed, ParseJsonObject(text));
  const auto weights = parsed.find("weight_map");
  if (weights == parsed.end() || !weights->is_object()) {
    return Invalid("it has no \"weight_map\", so it is not the index of a model's shards");
  }
  ShardContents shards;
  for (const auto& item : weights->items()) {
    const std::string shard = item.value().is_string() ? item.value().get<std::string>() : "";
    if (!StaysInItsFolder(shard)) {
      return Invalid("the shard of tensor %s must be a file in the index's folder, and is %s",
                     Quote(item.key()), Quote(shard));
    }
    shards[shard].insert(item.key());
  }
  if (shards.size() <= kMaxShards) return shards;
  return Invalid("it names %d shards, and the limit is %d", shards.size(), kMaxShards);
}

// `elsewhere` says whether the index puts a tensor in another shard.
absl::Status AddShard(const std::filesystem::path& path, std::set<std::string> wanted,
                      absl::FunctionRef<bool(const std::string&)> elsewhere, ModelFile& model) {
  TB_ASSIGN_OR_RETURN(InputFile file, InputFile::Open("." / path));  // So that "-" is a file.
  TB_ASSIGN_OR_RETURN(ModelFile shard, OpenSafetensors(std::move(file)));
  for (size_t index = 0; index < shard.readers.size(); ++index) {
    TensorSpec& tensor = shard.spec.tensors[index];
    if (wanted.erase(tensor.name) == 0 && elsewhere(tensor.name)) continue;
    model.spec.tensors.push_back(std::move(tensor));
    model.readers.push_back(std::move(shard.readers[index]));
  }
  if (!wanted.empty()) {
    return Invalid("it lacks the tensor %s, which the index puts there", Quote(*wanted.begin()));
  }
  if (model.readers.size() > kMaxTensors) {
    return Invalid("it brings the model to over %d tensors, which is the limit", kMaxTensors);
  }
  model.spec.metadata.merge(shard.spec.metadata);
  return absl::OkStatus();
}

std::vector<absl::Span<const NamedTensor>> Divide(absl::Span<const NamedTensor> tensors,
                                                  uint64_t most_bytes) {
  std::vector<absl::Span<const NamedTensor>> shards;
  while (!tensors.empty()) {
    size_t count = 1;
    uint64_t bytes = tensors[0].tensor.byte_size();
    while (count < tensors.size() && (bytes += tensors[count].tensor.byte_size()) <= most_bytes)
      ++count;
    shards.push_back(tensors.first(count));
    tensors.remove_prefix(count);
  }
  return shards;
}

// "model" of "model.safetensors.index.json".
std::string StemOfIndex(std::string name) {
  for (const std::string ending : {".json", ".index", ".safetensors"}) {
    if (absl::EndsWithIgnoreCase(name, ending)) name.resize(name.size() - ending.size());
  }
  return name;
}

}  // namespace

absl::StatusOr<ModelFile> OpenShards(const InputFile& index, const std::filesystem::path& folder) {
  TB_ASSIGN_OR_RETURN(const ShardContents shards, ReadIndex(index));
  ModelFile model;
  const auto indexed = [&shards](const std::string& name) {
    return std::ranges::any_of(shards,
                               [&](const auto& each) { return each.second.contains(name); });
  };
  for (const auto& [shard, tensors] : shards) {
    TB_RETURN_IF_ERROR(
        Annotate(AddShard(folder / shard, tensors, indexed, model), "shard " + Quote(shard)));
  }
  return model;
}

absl::Status SaveShards(absl::Span<const NamedTensor> tensors, const SetMetadata& metadata,
                        const ModelTarget& index, Progress progress) {
  const std::filesystem::path path = index.path;
  const std::string stem = StemOfIndex(path.filename());
  if (!IsPlainText(stem)) return Invalid("an index's name must be UTF-8 with no control character");
  const auto shards = Divide(tensors, index.shard_mib << 20);
  if (shards.size() > kMaxShards) {
    return Invalid("that makes %d shards, and the limit is %d; raise --shard-mib", shards.size(),
                   kMaxShards);
  }
  std::vector<OutputFile> files;
  nlohmann::json contents;
  uint64_t total = 0;
  for (const absl::Span<const NamedTensor> shard : shards) {
    const std::string name =
        absl::StrFormat("%s-%05d-of-%05d.safetensors", stem, files.size() + 1, shards.size());
    TB_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path.parent_path() / name));
    TB_RETURN_IF_ERROR(WriteSafetensors(shard, metadata, file, progress));
    files.push_back(std::move(file));
    for (const NamedTensor& each : shard) {
      contents["weight_map"][each.name] = name;
      total += each.tensor.byte_size();
    }
  }
  contents["metadata"]["total_size"] = total;
  TB_ASSIGN_OR_RETURN(OutputFile index_file, OutputFile::Create(index.path));
  TB_RETURN_IF_ERROR(index_file.Write(contents.dump(2) + "\n"));
  for (OutputFile& file : files) TB_RETURN_IF_ERROR(file.Commit());
  return index_file.Commit();
}

}  // namespace tensorbroker::cli
