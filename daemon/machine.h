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

// Whether vm.overcommit_memory is 2. The first write to a sparse memfd's page can then raise
// SIGBUS.
bool IsOvercommitStrict();

// What could be allocated now with no swapping, and with no process killed. Caches that the kernel
// can drop count as free. What cannot be read is unlimited.
struct FreeMemory {
  uint64_t machine_bytes = kUnlimited;
  uint64_t cgroup_bytes = kUnlimited;  // The least in this cgroup and those above it.
};

FreeMemory MeasureFreeMemory();

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MACHINE_H_
