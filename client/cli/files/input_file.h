// Reading files, pipes and devices. The path "-" is standard input.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_INPUT_FILE_H_
#define TENSORBROKER_CLIENT_CLI_FILES_INPUT_FILE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::cli {

// What does not tell its size, such as a pipe, is read into memory, up to this much.
inline constexpr size_t kMaxPipeBytes = size_t{1} << 30;

// A file that can be read in any order. A pipe's contents have been put into a memfd.
struct InputFile {
  UniqueFd fd;
  uint64_t size = 0;

  static absl::StatusOr<InputFile> Open(const std::string& path);

  // Fills `to`, or fails.
  absl::Status ReadAt(uint64_t offset, absl::Span<char> to) const;
  // Fewer bytes only where the file ends.
  absl::StatusOr<std::string> ReadUpTo(uint64_t offset, size_t count) const;
};

// A file's contents. Changing them does not change the file.
struct FileBytes {
  absl::Span<char> bytes;
  std::shared_ptr<void> owner;

  std::string_view text() const { return {bytes.data(), bytes.size()}; }
};

absl::StatusOr<FileBytes> ReadWholeFile(const std::string& path);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_INPUT_FILE_H_
