#include "client/cli/stop_signal.h"

#include <atomic>
#include <csignal>
#include <thread>

#include "shm/os/clock.h"
#include "shm/os/futex.h"
#include "shm/singleton.h"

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
  // A handler may not use an Interrupter, so a thread passes the request on.
  std::thread([] {
    while (!StopRequested()) FutexWait(stop_requests, 0, Deadline::Never());
    Singleton<Interrupter>().Interrupt();
  }).detach();
}

const Interrupter* StopInterrupter() { return &Singleton<Interrupter>(); }

bool StopRequested() { return stop_requests != 0; }

bool SleepUnlessStopped(absl::Duration duration) {
  const Deadline deadline = Deadline::After(duration);
  while (!StopRequested() && !deadline.passed()) FutexWait(stop_requests, 0, deadline);
  return !StopRequested();
}

}  // namespace tensorbroker::cli
