// What the machine, and the service manager, allow this process.

#ifndef TENSORBROKER_DAEMON_MACHINE_H_
#define TENSORBROKER_DAEMON_MACHINE_H_

#include <cstdint>

#include "daemon/limits.h"

namespace tensorbroker::daemon {

struct Machine {
  uint64_t memory_bytes = 0;
  uint64_t cgroup_bytes = kUnlimited;  // The tightest limit of this cgroup and those above it.
  uint64_t open_files = kUnlimited;    // The hard RLIMIT_NOFILE.
};

Machine ExamineMachine();

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MACHINE_H_
