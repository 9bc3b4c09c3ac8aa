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

  // Removes the socket files that it made. The directory stays, since containers have it mounted.
  ~Sockets();

  // Makes the directory. Fails, and touches nothing, if another daemon has it.
  absl::Status Lock();

  // `name` is one of those in shm/runtime_dir.h.
  absl::StatusOr<UniqueFd> Listen(const char* name, int type, mode_t mode,
                                  std::optional<gid_t> group = std::nullopt);

 private:
  std::string directory_;
  std::vector<UniqueFd> activated_;
  UniqueFd lock_;
  std::vector<std::string> made_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SOCKETS_H_
