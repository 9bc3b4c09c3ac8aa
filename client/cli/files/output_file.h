// A file that is written whole or not at all. The path "-" is standard output.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_OUTPUT_FILE_H_
#define TENSORBROKER_CLIENT_CLI_FILES_OUTPUT_FILE_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::cli {

inline bool IsStandardOutput(std::string_view path) { return path == "-" || path == "/dev/stdout"; }

// A regular file is written as a draft beside it, which Commit puts in its place, and which is
// otherwise removed. A pipe or a device is written at once.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Create(const std::string& path);
  OutputFile(OutputFile&& other) noexcept
      : file_(std::move(other.file_)),
        draft_(std::exchange(other.draft_, "")),
        target_(std::move(other.target_)) {}
  ~OutputFile();

  absl::Status Write(std::string_view bytes) const;

  // For a library that writes by path. Empty for a pipe or a device.
  const std::string& draft() const { return draft_; }

  absl::Status Commit();

 private:
  OutputFile(UniqueFd file, std::string draft, std::string target)
      : file_(std::move(file)), draft_(std::move(draft)), target_(std::move(target)) {}

  UniqueFd file_;
  std::string draft_;
  std::string target_;
};

// Writes `pieces` end to end.
absl::Status WriteWholeFile(const std::string& path, absl::Span<const std::string_view> pieces);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_OUTPUT_FILE_H_
