// The runtime directory: its lock and its three listening sockets.

#ifndef TENSORBROKER_DAEMON_SOCKETS_H_
#define TENSORBROKER_DAEMON_SOCKETS_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::daemon {

class Sockets {
 public:
  // `activated` are the listeners that systemd passed, if any.
  Sockets(std::string directory, std::vector<UniqueFd> activated)
      : directory_(std::move(directory)), activated_(std::move(activated)) {}

  // Makes the directory. Fails, and touches nothing, if another daemon has it.
  absl::Status Lock(bool is_private);

  // `name` is one of those in shm/runtime_dir.h.
  absl::StatusOr<UniqueFd> Listen(const char* name, int type, mode_t mode,
                                  std::optional<gid_t> group = std::nullopt);

  // Removes the socket files that it made, unless others have taken their place: if they were
  // deleted, a later daemon may be serving there. Call it while the listeners are open, which keeps
  // their inode numbers from being reused. The directory stays, since containers have it mounted.
  void RemoveFiles();

  // After that, for a daemon that has no successor: the lock, and the directory if Lock made it.
  void RemoveDirectory() const;

 private:
  struct File {
    std::string path;
    dev_t device;
    ino_t inode;
  };

  std::string directory_;
  std::vector<UniqueFd> activated_;
  UniqueFd lock_;
  bool made_directory_ = false;
  std::vector<File> made_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SOCKETS_H_
