// An input is a .safetensors or .npz file, or an index. Whatever is accepted is dense tensors that
// can be found by name, and an error has no raw byte of the file.

#include <fstream>

#include "client/cli/files/input_file.h"
#include "shm/text.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/model_files.h"
#include "tests/support/must.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

constexpr uint64_t kMostBytesLoaded = 1 << 24;

std::string Shard() {
  return test::Safetensors(
      R"({"__metadata__":{"k":"v"},"a":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]},)"
      R"("b":{"dtype":"U8","shape":[],"data_offsets":[4,5]}})",
      "vwxyz");
}

}  // namespace

std::vector<std::string> Seeds() {
  return {Shard(), R"({"metadata":{"total_size":5},"weight_map":{"a":"shard","b":"shard"}})",
          std::string(Must(cli::ReadWholeFile(SAMPLES "/model.npz")).text()),
          std::string(Must(cli::ReadWholeFile(SAMPLES "/zip.npy")).text())};
}

void Try(std::string_view input) {
  static const std::string folder = [] {
    const std::string made = NewFolder();
    std::ofstream(made + "/shard") << Shard();
    return made;
  }();
  const std::string path = folder + (input.starts_with('{') ? "/model.json" : "/model");
  std::ofstream(path) << input;
  const absl::StatusOr<cli::ModelFile> file = cli::OpenModelFile(path);
  if (file.ok() && file->spec.buffers[0].size > kMostBytesLoaded) return;
  const absl::StatusOr<TensorSet> set = file.ok() ? test::LoadLocally(*file) : file.status();
  if (!set.ok()) return Check(IsPlainText(set.status().ToString()));
  for (const TensorSpec& tensor : set->layout().tensors())
    Check(Must(set->tensor(tensor.name)).is_contiguous());
}

}  // namespace tensorbroker::fuzz
