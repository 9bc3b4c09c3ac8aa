#include "client/cli/stop_signal.h"

#include <atomic>
#include <csignal>

#include "shm/os/clock.h"
#include "shm/os/futex.h"

namespace tensorbroker::cli {
namespace {

// A futex word, since the signal may arrive on one of gRPC's threads.
std::atomic<uint32_t> stop_requests = 0;

}  // namespace

void CatchStopSignals() {
  struct sigaction action = {};
  action.sa_handler = [](int) { FutexBump(stop_requests); };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool StopRequested() { return stop_requests != 0; }

bool SleepUnlessStopped(absl::Duration duration) {
  const Deadline deadline = Deadline::After(duration);
  while (!StopRequested() && !deadline.passed()) FutexWait(stop_requests, 0, deadline);
  return !StopRequested();
}

}  // namespace tensorbroker::cli
