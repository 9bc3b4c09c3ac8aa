// Counts the system calls and heap allocations of a process that publishes and receives.

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>

#include "absl/strings/str_format.h"
#include "tests/bench/roles.h"
#include "tests/bench/servers.h"

namespace {
std::atomic<uint64_t> heap_allocations = 0;
}  // namespace

// Every library in the process, operator new included, comes here for memory.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

static void* Counted(void* memory) {
  heap_allocations.fetch_add(1, std::memory_order_relaxed);
  return memory;
}
void* malloc(size_t size) noexcept { return Counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) noexcept { return Counted(__libc_calloc(count, size)); }
void* realloc(void* old, size_t size) noexcept { return Counted(__libc_realloc(old, size)); }
void* aligned_alloc(size_t align, size_t size) noexcept {
  return Counted(__libc_memalign(align, size));
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

namespace tensorbroker::bench {
namespace {

constexpr int kCountedTrips = 2000;

// Follows a child that has stopped itself, and counts its calls between two getppid calls.
double CountSystemCalls(pid_t pid) {
  int status = 0;
  waitpid(pid, &status, 0);
  ptrace(PTRACE_SETOPTIONS, pid, nullptr, PTRACE_O_TRACESYSGOOD);
  int count = 0;
  for (int marks = 0; marks < 2;) {
    __ptrace_syscall_info call = {};
    if (ptrace(PTRACE_SYSCALL, pid, nullptr, nullptr) != 0 || waitpid(pid, &status, 0) != pid ||
        ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call) < 0) {
      Must(SystemError("ptrace"));
    }
    if (call.op != PTRACE_SYSCALL_INFO_ENTRY) continue;
    call.entry.nr == SYS_getppid ? ++marks : count += marks;
  }
  ptrace(PTRACE_DETACH, pid, nullptr, nullptr);
  return count;
}

struct FrameCosts {
  double system_calls;
  double allocations;
};

// `control` adds one of each, to prove that they are seen.
FrameCosts CountCosts(const Topic& there, const Topic& back, bool control) {
  const Child echo([&](const Child::Report&) { Ends(back, there).Echo(); });
  const Child counted([&](const Child::Report& report) {
    Ends ends(there, back);
    ends.RoundTrip(1);
    usleep(200'000);  // Lets the other threads finish setting up.
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) Must(SystemError("ptrace"));
    raise(SIGSTOP);
    syscall(SYS_getppid);
    const uint64_t before = heap_allocations;
    for (int i = 0; i < kCountedTrips; ++i) ends.RoundTrip(i + 2);
    if (control) {
      void* volatile memory = operator new(1);
      operator delete(memory);
      syscall(SYS_getpid);
    }
    const uint64_t allocations = heap_allocations - before;
    syscall(SYS_getppid);
    ends.RoundTrip(0);
    report({static_cast<double>(allocations)});
  });
  const double system_calls = CountSystemCalls(counted.pid());
  return {system_calls, counted.Next()[0]};
}

void MeasureFrameCosts(Run& run) {
  const FrameCosts control = CountCosts(FloorTopic({}), FloorTopic({}), true);
  if (control.system_calls != 1 || control.allocations != 1) {
    throw std::runtime_error(absl::StrFormat("the counters saw %g calls and %g allocations, not 1",
                                             control.system_calls, control.allocations));
  }
  const Daemon daemon;
  const FrameCosts costs =
      CountCosts(TensorbrokerTopic(daemon.dir(), {}), TensorbrokerTopic(daemon.dir(), {}), false);
  run.Record("per_frame", {{"system_calls", costs.system_calls / kCountedTrips},
                           {"allocations", costs.allocations / kCountedTrips}});
  run.Target("no RPC, system call or heap allocation per frame",
             absl::StrFormat("%g system calls and %g allocations in %d round trips",
                             costs.system_calls, costs.allocations, kCountedTrips),
             costs.system_calls == 0 && costs.allocations == 0);
}

const Section kPerFrameSection("per_frame", MeasureFrameCosts);

}  // namespace
}  // namespace tensorbroker::bench
