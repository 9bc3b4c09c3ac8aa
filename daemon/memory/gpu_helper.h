// The daemon never loads a GPU's driver, which would stay for good: tens of megabytes, a context
// that can lock other processes out, and errors that last as long as the process. It has a helper
// make GPU memory instead. That is the daemon's own program, started again at the first request.

#ifndef TENSORBROKER_DAEMON_MEMORY_GPU_HELPER_H_
#define TENSORBROKER_DAEMON_MEMORY_GPU_HELPER_H_

#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "daemon/memory/allocator.h"
#include "daemon/memory/gpu_jobs.h"

namespace tensorbroker::daemon {

// The daemon's side of one helper, which is replaced whenever it has gone. Thread-safe.
class GpuHelper {
 public:
  // Call it first in main. In a helper it serves the daemon, and does not return. A program that
  // has not called it has no helpers, and so no GPU memory.
  static void ServeIfHelper(int argc, char** argv);

  // Blocks until the helper has answered. Calls do not wait for each other. The helper stays for
  // as long as the result's lease does, which must go before this object.
  absl::StatusOr<Memory> Run(const GpuJob& job);

 private:
  std::shared_ptr<void> Lease();
  absl::Status Send(const GpuJob& job, int answer_socket);

  std::mutex mutex_;
  UniqueFd socket_;
  int64_t leases_ = 0;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_GPU_HELPER_H_
