#include "client/src/session/thread.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

#include "client/src/out_of_memory.h"
#include "shm/scope_exit.h"

namespace tensorbroker::internal {

namespace {

// Those of PID 1, which leave out what isolcpus= and systemd's CPUAffinity= have set aside. The
// kernel narrows them to this process's cpuset.
void UseDefaultCores(pthread_t thread) {
  cpu_set_t cores;
  if (getpid() != 1 && sched_getaffinity(1, sizeof(cores), &cores) == 0 &&
      pthread_setaffinity_np(thread, sizeof(cores), &cores) == 0) {
    return;
  }
  std::memset(&cores, 0xff, sizeof(cores));
  pthread_setaffinity_np(thread, sizeof(cores), &cores);
}

}  // namespace

std::thread StartThread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const ScopeExit restore([&before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });

  std::thread thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    setpriority(PRIO_PROCESS, 0, 0);  // On Linux, of this thread alone. RLIMIT_NICE may forbid it.
    PrepareToThrow();
    body();
  });
  // From here, since the thread may get no time to do it in.
  const sched_param ordinary{};
  pthread_setschedparam(thread.native_handle(), SCHED_OTHER, &ordinary);
  UseDefaultCores(thread.native_handle());
  return thread;
}

}  // namespace tensorbroker::internal
