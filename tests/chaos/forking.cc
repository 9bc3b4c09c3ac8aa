// Forks under chaos. The worker's other threads are inside the library meanwhile, and the worker
// may be killed while its child lives on.

#include <sys/wait.h>

#include <csignal>

#include "tests/chaos/worker.h"
#include "tests/support/stamp.h"

namespace tensorbroker::chaos {
namespace {

// The child reads what it inherited, lets go of it, and uses its parent's Client.
[[noreturn]] void LiveAsChild(Shift& shift, Tensor inherited, uint64_t stamp) {
  alarm(120);  // A deadlock must end it.
  OrFailTheRun(shift.arena, [&] {
    const Tensor copy = Must(shift.client.Clone(inherited));
    Require(test::StampOf(inherited) == stamp && test::StampOf(copy) == stamp,
            "an inherited buffer has changed");
    inherited = Tensor();
    shift.arena.Count(kForked);
    if (shift.dice.OneIn(2)) raise(SIGKILL);  // With its hold on the copy.
  });
  std::_Exit(0);
}

}  // namespace

void ForkChildren(Shift& shift) {
  while (shift.Next()) {
    shift.Rest(20000);
    if (shift.arena.scores().no_store || shift.arena.scores().no_forks || !shift.dice.OneIn(30))
      continue;
    Tensor tensor = Must(shift.client.CreateTensor(test::Bytes(4096)));
    const uint64_t stamp = shift.dice.Any();
    test::Stamp(tensor, stamp);
    const pid_t child = fork();
    if (child == 0) LiveAsChild(shift, std::move(tensor), stamp);
    int status = 0;
    Require(child > 0 && waitpid(child, &status, 0) == child, "cannot fork");
    Require(status == 0 || status == SIGKILL, "a forked child ended with status ", status);
    Must(tensor.Share(Access::kRead, absl::Milliseconds(1)));  // The hold is still the parent's.
  }
}

}  // namespace tensorbroker::chaos
