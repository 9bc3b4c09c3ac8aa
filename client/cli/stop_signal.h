// SIGINT and SIGTERM as a request to finish in good order.

#ifndef TENSORBROKER_CLIENT_CLI_STOP_SIGNAL_H_
#define TENSORBROKER_CLIENT_CLI_STOP_SIGNAL_H_

#include "absl/time/time.h"
#include "tensorbroker/interrupt.h"

namespace tensorbroker::cli {

// From now on the first of each signal only makes StopRequested true. A second one kills.
void CatchStopSignals();

bool StopRequested();

// For an InterruptScope, whose waits then end with CANCELLED.
const Interrupter* StopInterrupter();

// Gives false, at once, if a stop is requested.
bool SleepUnlessStopped(absl::Duration duration);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_STOP_SIGNAL_H_
