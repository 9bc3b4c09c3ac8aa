#ifndef TENSORBROKER_DAEMON_IO_LIBRARY_LOGS_H_
#define TENSORBROKER_DAEMON_IO_LIBRARY_LOGS_H_

namespace tensorbroker::daemon {

// Sends what Protobuf and gRPC log to the daemon's log. A client's garbage makes both complain, so
// they need its limit on warnings too. Call it once, before any thread exists.
void CaptureLibraryLogs();

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_LIBRARY_LOGS_H_
