#include "client/cli/files/file_io.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

// Smaller files are read, because those of /proc and /sys misstate their size.
constexpr off_t kMapFromBytes = 1 << 20;

absl::StatusOr<FileBytes> MapPrivately(const UniqueFd& file, size_t size) {
  void* start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (start == MAP_FAILED) return SystemError("cannot map it");
  return FileBytes{{static_cast<char*>(start), size},
                   {start, [size](void* p) { munmap(p, size); }}};
}

absl::StatusOr<FileBytes> ReadToEnd(const UniqueFd& file) {
  std::string contents;
  std::array<char, 1 << 16> chunk;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), chunk.data(), chunk.size()));
    if (count < 0) return SystemError("cannot read it");
    if (count == 0) return FileBytes::Of(std::move(contents));
    if (contents.size() + count > kMaxPipeBytes) {
      return absl::ResourceExhaustedError(absl::StrCat("a pipe or device may give at most ",
                                                       FormatBytes(kMaxPipeBytes),
                                                       "; save it to a file first"));
    }
    contents.append(chunk.data(), count);
  }
}

absl::Status WriteAll(int fd, absl::Span<const std::string_view> pieces) {
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(write(fd, rest.data(), rest.size()));
      if (count < 0) return SystemError("cannot write it");
      rest.remove_prefix(count);
    }
  }
  return absl::OkStatus();
}

// Only root can give a file away, and some file systems have no owner or mode: neither is a reason
// to save nothing.
void KeepOwnerAndMode(const UniqueFd& file, const struct stat& old) {
  std::ignore = fchown(file.get(), old.st_uid, -1);
  // The old group's rights are not for another group.
  if (fchown(file.get(), -1, old.st_gid) == 0) fchmod(file.get(), old.st_mode & 0777);
}

// `old` describes the file that is there, if one is.
absl::Status Replace(const std::filesystem::path& path, const struct stat* old,
                     absl::Span<const std::string_view> pieces) {
  const std::filesystem::path draft =
      path.parent_path() / absl::StrCat(".tbctl-", getpid(), "-", time(nullptr));
  TB_ASSIGN_OR_RETURN(const UniqueFd file,
                      OwnFd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                 old != nullptr ? old->st_mode & 0777 : 0666),
                            "cannot create it"));
  if (old != nullptr) KeepOwnerAndMode(file, *old);
  absl::Status status = WriteAll(file.get(), pieces);
  if (status.ok() && (fdatasync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0)) {
    status = SystemError("cannot write it");
  }
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

}  // namespace

FileBytes FileBytes::Of(std::string contents) {
  auto owner = std::make_shared<std::string>(std::move(contents));
  return {absl::MakeSpan(*owner), owner};
}

absl::StatusOr<FileBytes> ReadWholeFile(const std::string& path) {
  const int fd = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  TB_ASSIGN_OR_RETURN(const UniqueFd file, OwnFd(fd, "cannot open it"));
  struct stat info = {};
  if (fstat(file.get(), &info) != 0) return SystemError("cannot read it");
  const bool large = S_ISREG(info.st_mode) && info.st_size >= kMapFromBytes;
  // Standard input may have been read in part already.
  return large && lseek(file.get(), 0, SEEK_CUR) == 0 ? MapPrivately(file, info.st_size)
                                                      : ReadToEnd(file);
}

absl::Status WriteWholeFile(const std::string& path, absl::Span<const std::string_view> pieces) {
  if (IsStandardOutput(path)) return WriteAll(STDOUT_FILENO, pieces);
  struct stat old = {};
  if (stat(path.c_str(), &old) != 0) return Replace(path, nullptr, pieces);

  // Opening it also proves that this user may change it, which a rename would not ask.
  TB_ASSIGN_OR_RETURN(const UniqueFd file,
                      OwnFd(open(path.c_str(), O_WRONLY | O_CLOEXEC), "cannot open it"));
  if (!S_ISREG(old.st_mode)) return WriteAll(file.get(), pieces);
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(path, error);
  if (error) return SystemError("cannot follow it", error.value());
  return Replace(target, &old, pieces);
}

}  // namespace tensorbroker::cli
