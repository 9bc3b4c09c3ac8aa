#include "daemon/io/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace tensorbroker::daemon {
namespace {

constexpr std::array kStopSignals = {SIGTERM, SIGINT};

sigset_t StopSignalSet() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : kStopSignals) sigaddset(&set, number);
  return set;
}

}  // namespace

void ExitOnStopSignals() {
  for (const int number : kStopSignals) std::signal(number, [](int) { _exit(0); });
  const sigset_t stopping = StopSignalSet();
  pthread_sigmask(SIG_UNBLOCK, &stopping, nullptr);  // The mask is inherited from the parent.
}

absl::StatusOr<UniqueFd> TakeSignals() {
  // SIGIO comes when somebody opens a memfd during MemfdAllocator::InUse.
  for (const int ignored : {SIGPIPE, SIGIO, SIGXFSZ}) std::signal(ignored, SIG_IGN);
  const sigset_t stopping = StopSignalSet();
  pthread_sigmask(SIG_BLOCK, &stopping, nullptr);
  return OwnFd(signalfd(-1, &stopping, SFD_CLOEXEC), "signalfd");
}

}  // namespace tensorbroker::daemon
