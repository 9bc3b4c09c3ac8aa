#include "daemon/sockets.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "shm/os/unix_socket.h"
#include "shm/runtime_dir.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr char kLockFile[] = "/daemon.lock";

}  // namespace

void Sockets::RemoveFiles() {
  for (const File& made : std::exchange(made_, {})) {
    struct stat now{};
    if (lstat(made.path.c_str(), &now) == 0 && now.st_dev == made.device &&
        now.st_ino == made.inode) {
      unlink(made.path.c_str());
    }
  }
}

void Sockets::RemoveDirectory() const {
  if (!lock_.valid()) return;
  unlink((directory_ + kLockFile).c_str());
  if (made_directory_) rmdir(directory_.c_str());
}

absl::Status Sockets::Lock(bool is_private) {
  // Under socket activation, systemd sees to it that there is one daemon, and owns the directory.
  if (!activated_.empty()) return absl::OkStatus();
  const auto unusable = [this](int cause) {
    const std::string what = absl::StrFormat(
        "cannot use %s (give --runtime-dir or set TENSORBROKER_DIR)", Quote(directory_));
    errno = cause;
    return SystemError(what);
  };
  umask(is_private ? 077 : 022);  // Who can reach the sockets.
  std::error_code error;
  made_directory_ = std::filesystem::create_directories(directory_, error);
  if (error) return unusable(error.value());
  const std::string path = directory_ + kLockFile;
  lock_ = UniqueFd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock_.valid()) return unusable(errno);
  // systemd's sockets have no lock file, but they answer.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 ||
      ConnectUnix(directory_ + kFdSocket, SOCK_SEQPACKET).ok()) {
    return absl::AlreadyExistsError(
        absl::StrFormat("another tensorbrokerd is already serving %s", Quote(directory_)));
  }
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> Sockets::Listen(const char* name, int type, mode_t mode,
                                         std::optional<gid_t> group) {
  const std::string path = directory_ + name;
  if (activated_.empty()) {
    TB_ASSIGN_OR_RETURN(UniqueFd listener, ListenUnix(path, type, mode, group));
    struct stat file{};
    if (lstat(path.c_str(), &file) == 0) made_.push_back({path, file.st_dev, file.st_ino});
    return listener;
  }
  for (UniqueFd& listener : activated_) {
    if (listener.valid() && sd_is_socket_unix(listener.get(), type, 1, path.c_str(), 0) > 0) {
      return std::move(listener);
    }
  }
  return absl::NotFoundError(absl::StrFormat(
      "systemd passed no listener for %s; the socket units and --runtime-dir must agree",
      Quote(path)));
}

}  // namespace tensorbroker::daemon
