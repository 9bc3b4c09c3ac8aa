#include "client/cli/files/model_file.h"

#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/cli/files/elements.h"
#include "client/cli/files/input_file.h"
#include "client/cli/files/npz.h"
#include "client/cli/files/safetensors.h"
#include "client/cli/files/shards.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

namespace fs = std::filesystem;
using internal::Invalid;

// A download that was cut short, or an earlier save, must not be taken for the model.
absl::StatusOr<std::string> CheckedChoice(const fs::path& folder, const std::string& name) {
  const std::string whole(absl::StripSuffix(name, ".index.json"));
  if (std::error_code error; whole != name && fs::exists(folder / whole, error)) {
    return Invalid("it has %s and %s; name the file that you want", Quote(whole), Quote(name));
  }
  if (absl::StrContains(name, "-of-0") && !absl::StrContains(name, "-of-00001.")) {
    return Invalid("it has the shard %s, and neither the others nor their index", Quote(name));
  }
  return folder / name;
}

// The index in a folder, or else its .safetensors file.
absl::StatusOr<std::string> ModelIn(const fs::path& folder) {
  for (const char* ending : {".safetensors.index.json", ".safetensors"}) {
    std::set<std::string> found;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      const std::string name = entry.path().filename();
      if (absl::EndsWithIgnoreCase(name, ending) && !name.starts_with('.')) found.insert(name);
    }
    if (error) return SystemError("cannot list it", error.value());
    if (found.size() == 1) return CheckedChoice(folder, *found.begin());
    if (found.size() > 1) {
      return Invalid("it has %s and %s; name the file that you want", Quote(*found.begin()),
                     Quote(*std::next(found.begin())));
    }
  }
  return absl::NotFoundError("it is a folder with no .safetensors file");
}

absl::StatusOr<ModelFile> OpenByContents(std::string path) {
  if (std::error_code error; fs::is_directory(path, error)) {
    TB_ASSIGN_OR_RETURN(path, ModelIn(path));
  }
  TB_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  if (absl::EndsWithIgnoreCase(path, ".json"))
    return OpenShards(file, fs::path(path).parent_path());
  TB_ASSIGN_OR_RETURN(const std::string start, file.ReadUpTo(0, 4));
  const bool zip = start == "PK\3\4" || start == "PK\5\6";
  return zip ? OpenNpz(std::move(file)) : OpenSafetensors(std::move(file));
}

absl::StatusOr<ModelFile> OpenAndComplete(const std::string& path) {
  TB_ASSIGN_OR_RETURN(ModelFile file, OpenByContents(path));
  if (file.spec.tensors.empty()) return Invalid("it has no tensor");
  TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(std::move(file.spec)));
  file.spec = layout.spec();
  return file;
}

absl::StatusOr<std::vector<NamedTensor>> NamedTensors(const TensorSet& set) {
  if (set.size() == 0) return Invalid("the set has bytes and no tensor; tbctl get saves those");
  std::vector<NamedTensor> tensors;
  for (size_t position = 0; position < set.size(); ++position) {
    TB_ASSIGN_OR_RETURN(Tensor tensor, set.tensor(position));
    std::string name = set.layout().NameOf(position);
    if (tensor.is_tiled())
      return Invalid("tensor %s is tiled; tbctl get saves its bytes", Quote(name));
    tensors.push_back({std::move(name), std::move(tensor)});
  }
  return tensors;
}

absl::StatusOr<ModelFormat> SaveByEnding(const TensorSet& set, const ModelTarget& target,
                                         Progress progress) {
  const auto ends = [&](const char* ending) {
    return absl::EndsWithIgnoreCase(target.path, ending);
  };
  const bool by_ending = target.format == ModelFormat::kByEnding;
  if (by_ending && !ends(".npz") && !ends(".safetensors") && !ends(".json") && target.path != "-") {
    return Invalid("end it in .safetensors, .safetensors.index.json or .npz, or give --format");
  }
  TB_ASSIGN_OR_RETURN(const std::vector<NamedTensor> tensors, NamedTensors(set));
  const bool npz = by_ending ? ends(".npz") : target.format == ModelFormat::kNpz;
  const LayoutSpec& spec = set.layout().spec();
  if (!npz && ends(".json")) {
    TB_RETURN_IF_ERROR(SaveShards(tensors, spec.metadata, target, progress));
  } else {
    TB_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(target.path));
    TB_RETURN_IF_ERROR(npz ? WriteNpz(tensors, file, progress)
                           : WriteSafetensors(tensors, spec.metadata, file, progress));
    TB_RETURN_IF_ERROR(file.Commit());
  }
  return npz ? ModelFormat::kNpz : ModelFormat::kSafetensors;
}

// Through the host, a tensor at a time.
absl::Status ReadToGpu(const ModelFile& file, const TensorSet& set, Progress progress) {
  std::vector<char> staged;
  for (size_t index = 0; index < file.readers.size(); ++index) {
    const TensorSpec& spec = file.spec.tensors[index];
    staged.resize(spec.size);
    TB_RETURN_IF_ERROR(Annotate(file.readers[index](absl::MakeSpan(staged), progress),
                                "tensor " + Quote(spec.name)));
    TB_RETURN_IF_ERROR(set.tensor(index)->CopyFrom(staged.data(), staged.size()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelFile> OpenModelFile(const std::string& path) {
  absl::StatusOr<ModelFile> file = OpenAndComplete(path);
  if (!file.ok()) return Annotate(file.status(), Quote(path));
  return file;
}

absl::Status ReadModelFile(const ModelFile& file, const TensorSet& set, Progress progress) {
  if (IsOnGpu(set.memory())) return ReadToGpu(file, set, progress);
  TB_ASSIGN_OR_RETURN(Mapping mapping, set.Map(MapMode::kWrite));
  for (size_t index = 0; index < file.readers.size(); ++index) {
    const TensorSpec& tensor = file.spec.tensors[index];
    char* const start = reinterpret_cast<char*>(mapping.data()) + tensor.offset;
    TB_RETURN_IF_ERROR(Annotate(file.readers[index]({start, tensor.size}, progress),
                                "tensor " + Quote(tensor.name)));
  }
  return mapping.Unmap();
}

absl::StatusOr<ModelFormat> SaveModelFile(const TensorSet& set, const ModelTarget& target,
                                          Progress progress) {
  absl::StatusOr<ModelFormat> format = SaveByEnding(set, target, progress);
  if (!format.ok()) return Annotate(format.status(), Quote(target.path));
  return format;
}

}  // namespace tensorbroker::cli
