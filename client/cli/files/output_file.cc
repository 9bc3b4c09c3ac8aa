#include "client/cli/files/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "shm/status_macros.h"

namespace tensorbroker::cli {
namespace {

// Only root can give a file away, and some file systems have no owner or mode: neither is a reason
// to save nothing.
void KeepOwnerAndMode(const UniqueFd& file, const struct stat& old) {
  std::ignore = fchown(file.get(), old.st_uid, -1);
  // The old group's rights are not for another group.
  if (fchown(file.get(), -1, old.st_gid) == 0) fchmod(file.get(), old.st_mode & 0777);
}

}  // namespace

absl::StatusOr<OutputFile> OutputFile::Create(const std::string& path) {
  std::filesystem::path target = path;
  struct stat old = {};
  const bool exists = IsStandardOutput(path) || stat(path.c_str(), &old) == 0;
  if (exists) {
    // Opening it also proves that this user may change it, which a rename would not ask.
    const int fd =
        IsStandardOutput(path) ? dup(STDOUT_FILENO) : open(path.c_str(), O_WRONLY | O_CLOEXEC);
    TB_ASSIGN_OR_RETURN(UniqueFd file, OwnFd(fd, "cannot open it"));
    if (!S_ISREG(old.st_mode)) return OutputFile(std::move(file), "", "");
    std::error_code error;
    target = std::filesystem::canonical(path, error);
    if (error) return SystemError("cannot follow it", error.value());
  }
  static int drafts = 0;
  std::string draft =
      target.parent_path() / absl::StrCat(".tbctl-", getpid(), "-", time(nullptr), "-", ++drafts);
  TB_ASSIGN_OR_RETURN(UniqueFd file,
                      OwnFd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                 exists ? old.st_mode & 0777 : 0666),
                            "cannot create it"));
  return OutputFile(std::move(file), std::move(draft), target);
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

absl::Status OutputFile::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(file_.get(), bytes.data(), bytes.size()));
    if (count < 0) return SystemError("cannot write it");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (draft_.empty()) return absl::OkStatus();
  // By its path, since a library may have put another file there.
  TB_ASSIGN_OR_RETURN(
      const UniqueFd file,
      OwnFd(open(draft_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW), "cannot write it"));
  if (struct stat old = {}; stat(target_.c_str(), &old) == 0) KeepOwnerAndMode(file, old);
  if (fdatasync(file.get()) != 0 || rename(draft_.c_str(), target_.c_str()) != 0) {
    return SystemError("cannot write it");
  }
  draft_.clear();
  return absl::OkStatus();
}

absl::Status WriteWholeFile(const std::string& path, absl::Span<const std::string_view> pieces) {
  TB_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  for (const std::string_view piece : pieces) TB_RETURN_IF_ERROR(file.Write(piece));
  return file.Commit();
}

}  // namespace tensorbroker::cli
