#ifndef TENSORBROKER_DAEMON_DAEMON_H_
#define TENSORBROKER_DAEMON_DAEMON_H_

#include <string>

#include "absl/status/status.h"
#include "daemon/config.h"

namespace tensorbroker::daemon {

// Serves `runtime_dir` until SIGTERM or SIGINT. Call it before any thread exists.
absl::Status Serve(const std::string& runtime_dir, const Settings& settings);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_DAEMON_H_
