// What the commands share.

#ifndef TENSORBROKER_CLIENT_CLI_CONTEXT_H_
#define TENSORBROKER_CLIENT_CLI_CONTEXT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/client.h"

namespace tensorbroker::cli {

// The flags that every command takes.
struct Context {
  std::string runtime_dir;
  absl::Duration timeout = absl::Seconds(5);
  bool json = false;

  absl::StatusOr<Client> Connect() const { return Client::Connect({runtime_dir, timeout}); }
};

// Each entry is a user, or "@" and a group, by name or number.
struct PermissionFlags {
  std::vector<std::string> readers;
  std::vector<std::string> writers;

  absl::StatusOr<Permissions> Resolve() const;
};

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_CONTEXT_H_
