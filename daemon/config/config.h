// The config file. proto/tensorbroker/v1/config.proto describes its fields.

#ifndef TENSORBROKER_DAEMON_CONFIG_CONFIG_H_
#define TENSORBROKER_DAEMON_CONFIG_CONFIG_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "daemon/ledger/access_rules.h"
#include "daemon/limits.h"
#include "daemon/machine.h"
#include "daemon/memory/placement.h"

namespace tensorbroker::daemon {

struct Settings {
  Limits limits;
  std::optional<gid_t> admin_group;
  AccessRules access;
  Placement placement;
  bool huge_pages = true;
};

// An error starts with "`path`:LINE:". Empty text gives the defaults.
absl::StatusOr<Settings> ParseConfig(std::string_view text, const std::string& path,
                                     const Machine& machine);

// The defaults if `path` is empty.
absl::StatusOr<Settings> LoadConfig(const std::string& path, const Machine& machine);

// A line for each setting.
std::string Describe(const Settings& settings);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_CONFIG_CONFIG_H_
