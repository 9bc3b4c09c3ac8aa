// Makes this process a daemon: its signals, limits and main loop.

#ifndef TENSORBROKER_DAEMON_SERVE_H_
#define TENSORBROKER_DAEMON_SERVE_H_

#include <sys/types.h>

#include <string>

#include "absl/status/status.h"
#include "daemon/config/config.h"

namespace tensorbroker::daemon {

// Serves `runtime_dir` until SIGTERM or SIGINT, or until the process `owner` ends, if that is not
// 0. Call it before any thread exists.
absl::Status Serve(const std::string& runtime_dir, const Settings& settings, pid_t owner = 0);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVE_H_
