// The daemon's log: stderr, with priorities when that is the journal.

#ifndef TENSORBROKER_DAEMON_IO_LOG_H_
#define TENSORBROKER_DAEMON_IO_LOG_H_

#include <string_view>

namespace tensorbroker::daemon {

// As syslog numbers them.
enum class Priority { kError = 3, kWarning = 4, kInfo = 6 };

// Writes one line, with whatever is not plain text escaped. Clients can cause warnings, so at most
// 20 of those are written in 10 seconds, each once, and then a count of the rest. Thread-safe.
void Log(Priority priority, std::string_view message);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_IO_LOG_H_
