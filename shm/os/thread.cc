#include "shm/os/thread.h"

#include <link.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <memory>
#include <system_error>

#include "shm/format.h"
#include "shm/os/seccomp.h"
#include "shm/out_of_memory.h"
#include "shm/scope_exit.h"

namespace tensorbroker {
namespace {

// The library needs a tenth of this. The rest is for the destructors of what it drops: a program's
// holders, and drivers' imports.
constexpr size_t kStackBytes = 512 << 10;

size_t ThreadLocalBytes() noexcept {
  size_t total = 0;
  const auto add = [](dl_phdr_info* object, size_t, void* sum) {
    for (size_t index = 0; index < object->dlpi_phnum; ++index) {
      const auto& part = object->dlpi_phdr[index];
      if (part.p_type == PT_TLS) *static_cast<size_t*>(sum) += part.p_memsz + part.p_align;
    }
    return 0;
  };
  dl_iterate_phdr(add, &total);
  return total;
}

// glibc takes the program's thread_local variables out of each stack. They are counted as the
// library loads, since that takes a lock which a forked child could inherit held.
const size_t kThreadLocalBytes = ThreadLocalBytes();

// Those of PID 1, which leave out what isolcpus= and systemd's CPUAffinity= have set aside. The
// kernel narrows them to this process's cpuset.
cpu_set_t DefaultCores() {
  cpu_set_t cores;
  if (getpid() == 1 || sched_getaffinity(1, sizeof(cores), &cores) != 0) {
    std::memset(&cores, 0xff, sizeof(cores));
  }
  return cores;
}

void UseDefaultCores(pthread_t thread) {
  cpu_set_t cores = DefaultCores();
  if (pthread_setaffinity_np(thread, sizeof(cores), &cores) == 0) return;
  std::memset(&cores, 0xff, sizeof(cores));  // None of them is in the cpuset.
  pthread_setaffinity_np(thread, sizeof(cores), &cores);
}

// These three say whether a thread that this one starts needs a change, and may make it. systemd's
// SystemCallFilter=~@resources kills a process for any of the three calls.

bool ShouldResetCores() {
  thread_local SeccompProbe probe([] {
    cpu_set_t none = {};
    sched_setaffinity(0, sizeof(none), &none);
  });
  const cpu_set_t wanted = DefaultCores();
  cpu_set_t own;
  const bool same = sched_getaffinity(0, sizeof(own), &own) == 0 && CPU_EQUAL(&own, &wanted);
  return !same && probe.IsSafe();
}

bool ShouldResetPolicy() {
  thread_local SeccompProbe probe([] {
    const sched_param ordinary = {};
    sched_setscheduler(0, SCHED_OTHER, &ordinary);
  });
  return sched_getscheduler(0) != SCHED_OTHER && probe.IsSafe();
}

bool ShouldResetNiceness() {
  thread_local SeccompProbe probe([] { setpriority(PRIO_PROCESS, 0, 0); });
  return getpriority(PRIO_PROCESS, 0) != 0 && probe.IsSafe();
}

struct Launch {
  const char* name;
  bool reset_niceness;
  std::function<void()> body;
};

void* RunThread(void* argument) {
  const std::unique_ptr<Launch> launch(static_cast<Launch*>(argument));
  pthread_setname_np(pthread_self(), launch->name);
  // On Linux, of this thread alone. RLIMIT_NICE may forbid it.
  if (launch->reset_niceness) setpriority(PRIO_PROCESS, 0, 0);
  internal::PrepareToThrow();
  launch->body();
  return nullptr;
}

}  // namespace

absl::StatusOr<Thread> Thread::Start(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const ScopeExit restore([&before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });

  const bool reset_policy = ShouldResetPolicy();
  const bool reset_cores = ShouldResetCores();
  auto* const launch = new Launch{name, ShouldResetNiceness(), std::move(body)};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes + kThreadLocalBytes);
  pthread_t handle;
  const int error = pthread_create(&handle, &attributes, RunThread, launch);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    delete launch;
    return absl::ResourceExhaustedError(Sprintf(
        "the thread %s did not start (%s); a limit is reached: RLIMIT_NPROC, the cgroup's pids.max "
        "(TasksMax=), or for its stack vm.max_map_count or, after mlockall, RLIMIT_MEMLOCK",
        name, std::generic_category().message(error)));
  }
  // From here, since the thread may get no time to do it in.
  const sched_param ordinary = {};
  if (reset_policy) pthread_setschedparam(handle, SCHED_OTHER, &ordinary);
  if (reset_cores) UseDefaultCores(handle);
  return Thread(handle);
}

Thread::~Thread() {
  if (handle_) pthread_join(*handle_, nullptr);
}

}  // namespace tensorbroker
