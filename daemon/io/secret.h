#ifndef TENSORBROKER_DAEMON_IO_SECRET_H_
#define TENSORBROKER_DAEMON_IO_SECRET_H_

#include <unistd.h>

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::daemon {

// 128 random bits in hex, for a token or a ticket.
inline absl::StatusOr<std::string> NewSecret() {
  std::string bytes(16, '\0');
  if (getentropy(bytes.data(), bytes.size()) != 0) return SystemError("getentropy");
  return absl::BytesToHexString(bytes);
}

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_SECRET_H_
