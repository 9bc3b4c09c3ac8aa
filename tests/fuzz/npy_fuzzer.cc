// An input is a .npy file. Whatever is accepted must be saved and read again as the same array.

#include <filesystem>

#include "client/cli/files/npy.h"
#include "client/cli/files/npy_header.h"
#include "shm/text.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/must.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

// In an allocation of just its size, so that a byte read past its end is seen.
absl::StatusOr<TensorSet> Decode(std::string_view file) {
  const auto copy = std::make_shared<std::vector<char>>(file.begin(), file.end());
  return cli::DecodeNpy({absl::MakeSpan(*copy), copy});
}

std::string Encode(const Tensor& tensor) {
  std::string elements(tensor.byte_size(), '\0');
  Must(tensor.CopyTo(elements.data(), elements.size()));
  return Must(cli::FormatNpyHeader(tensor.dtype(), tensor.shape())) + elements;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const auto& entry : std::filesystem::directory_iterator(SAMPLES)) {
    if (entry.path().extension() != ".npy") continue;
    seeds.emplace_back(Must(cli::ReadWholeFile(entry.path())).text());
  }
  return seeds;
}

void Try(std::string_view input) {
  const absl::StatusOr<TensorSet> set = Decode(input);
  if (!set.ok()) return Check(IsPlainText(set.status().ToString()));
  const std::string saved = Encode(Must(set->tensor()));
  Check(Encode(Must(Must(Decode(saved)).tensor())) == saved);
}

}  // namespace tensorbroker::fuzz
