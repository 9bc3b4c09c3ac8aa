// Whole files, pipes and devices. The path "-" is standard input or output.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_FILE_IO_H_
#define TENSORBROKER_CLIENT_CLI_FILES_FILE_IO_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tensorbroker::cli {

// What does not tell its size, such as a pipe, is read into memory, up to this much.
inline constexpr size_t kMaxPipeBytes = size_t{1} << 30;

// A file's contents. Changing them does not change the file.
struct FileBytes {
  absl::Span<char> bytes;
  std::shared_ptr<void> owner;

  std::string_view text() const { return {bytes.data(), bytes.size()}; }
  static FileBytes Of(std::string contents);
};

inline bool IsStandardOutput(std::string_view path) { return path == "-" || path == "/dev/stdout"; }

absl::StatusOr<FileBytes> ReadWholeFile(const std::string& path);

// Writes `pieces` end to end. A regular file is replaced only once all of them are written.
absl::Status WriteWholeFile(const std::string& path, absl::Span<const std::string_view> pieces);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_FILE_IO_H_
