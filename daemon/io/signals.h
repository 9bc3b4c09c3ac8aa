// SIGTERM and SIGINT, which both ask the daemon to stop.

#ifndef TENSORBROKER_DAEMON_IO_SIGNALS_H_
#define TENSORBROKER_DAEMON_IO_SIGNALS_H_

#include "absl/status/statusor.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::daemon {

// Until TakeSignals, either ends the process at once with status 0: it has nothing to clear up yet.
void ExitOnStopSignals();

// Gives a descriptor that is readable once either has come. Call it before any thread exists.
absl::StatusOr<UniqueFd> TakeSignals();

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_SIGNALS_H_
