// Model files for tests and fuzzers, with no daemon.

#ifndef TENSORBROKER_TESTS_SUPPORT_MODEL_FILES_H_
#define TENSORBROKER_TESTS_SUPPORT_MODEL_FILES_H_

#include <string>

#include "client/cli/files/model_file.h"
#include "shm/status_macros.h"

namespace tensorbroker::test {

inline absl::Status IgnoreProgress(uint64_t) { return absl::OkStatus(); }

inline absl::StatusOr<TensorSet> LoadLocally(const cli::ModelFile& file) {
  TB_ASSIGN_OR_RETURN(TensorSet set, TensorSet::CreateLocal(file.spec));
  TB_RETURN_IF_ERROR(cli::ReadModelFile(file, set, &IgnoreProgress));
  return set;
}

// A safetensors file, whose header has at most 255 bytes.
inline std::string Safetensors(const std::string& header, const std::string& elements) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + elements;
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_MODEL_FILES_H_
