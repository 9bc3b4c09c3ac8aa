#include "client/cli/files/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

// Smaller files are read to their end, because those of /proc and /sys misstate their size.
constexpr off_t kTrustSizeFromBytes = 1 << 20;

absl::StatusOr<InputFile> CopyToMemory(const UniqueFd& source) {
  InputFile copy;
  TB_ASSIGN_OR_RETURN(copy.fd, OwnFd(memfd_create("input", MFD_CLOEXEC), "cannot keep it"));
  std::array<char, 1 << 16> chunk;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(source.get(), chunk.data(), chunk.size()));
    if (count < 0) return SystemError("cannot read it");
    if (count == 0) return copy;
    copy.size += count;
    if (copy.size > kMaxPipeBytes) {
      return absl::ResourceExhaustedError(absl::StrCat("a pipe or device may give at most ",
                                                       FormatBytes(kMaxPipeBytes),
                                                       "; save it to a file first"));
    }
    if (write(copy.fd.get(), chunk.data(), count) != count) return SystemError("cannot keep it");
  }
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  const int fd = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  TB_ASSIGN_OR_RETURN(UniqueFd file, OwnFd(fd, "cannot open it"));
  struct stat info = {};
  if (fstat(file.get(), &info) != 0) return SystemError("cannot read it");
  const bool large = S_ISREG(info.st_mode) && info.st_size >= kTrustSizeFromBytes;
  // Standard input may have been read in part already.
  if (!large || lseek(file.get(), 0, SEEK_CUR) != 0) return CopyToMemory(file);
  return InputFile{std::move(file), static_cast<uint64_t>(info.st_size)};
}

absl::Status InputFile::ReadAt(uint64_t offset, absl::Span<char> to) const {
  while (!to.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(fd.get(), to.data(), to.size(), static_cast<off_t>(offset)));
    if (count < 0) return SystemError("cannot read it");
    if (count == 0) return absl::DataLossError("it was truncated while it was being read");
    to.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadUpTo(uint64_t offset, size_t count) const {
  std::string bytes(std::min<uint64_t>(count, size - std::min(offset, size)), '\0');
  TB_RETURN_IF_ERROR(ReadAt(offset, absl::MakeSpan(bytes)));
  return bytes;
}

absl::StatusOr<FileBytes> ReadWholeFile(const std::string& path) {
  TB_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  const size_t mapped = std::max<size_t>(file.size, 1);
  void* const start =
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.fd.get(), 0);
  if (start == MAP_FAILED) return SystemError("cannot map it");
  return FileBytes{{static_cast<char*>(start), file.size},
                   {start, [mapped](void* p) { munmap(p, mapped); }}};
}

}  // namespace tensorbroker::cli
