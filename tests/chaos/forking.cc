// Forks under chaos. The worker's other threads are inside the library meanwhile, and the worker
// may be killed while its child lives on.

#include <sys/wait.h>

#include <csignal>

#include "tests/chaos/worker.h"
#include "tests/support/stamp.h"

namespace tensorbroker::chaos {
namespace {

std::atomic<bool>* run_failed = nullptr;

// A child whose parent has been killed has nobody to see it crash or hang.
void FailTheRunOnACrash(const Arena& arena) {
  run_failed = &arena.scores().failed;
  for (const int number : {SIGSEGV, SIGBUS, SIGABRT, SIGALRM}) {
    std::signal(number, [](int caught) {
      *run_failed = true;
      _exit(128 + caught);
    });
  }
  alarm(120);
}

// The child reads what it inherited, lets go of it, and uses its parent's Client.
[[noreturn]] void LiveAsChild(Shift& shift, Tensor inherited, uint64_t stamp) {
  FailTheRunOnACrash(shift.arena);
  OrFailTheRun(shift.arena, [&] {
    const absl::StatusOr<Tensor> copy = shift.client.Clone(inherited);
    if (shift.Forgotten(copy.status())) return;
    Require(test::StampOf(inherited) == stamp && test::StampOf(Must(copy)) == stamp,
            "an inherited buffer has changed");
    inherited = Tensor();
    shift.arena.Count(kForked);
    if (shift.dice.OneIn(2)) raise(SIGKILL);  // With its hold on the copy.
  });
  std::_Exit(0);
}

void ForkOnce(Shift& shift) {
  absl::StatusOr<Tensor> created = shift.client.CreateTensor(test::Bytes(4096));
  if (shift.Forgotten(created.status())) return;
  Tensor tensor = Must(std::move(created));
  const uint64_t stamp = shift.dice.Any();
  test::Stamp(tensor, stamp);
  const pid_t child = fork();
  if (child == 0) LiveAsChild(shift, std::move(tensor), stamp);
  int status = 0;
  Require(child > 0 && waitpid(child, &status, 0) == child, "cannot fork");
  Require(status == 0 || status == SIGKILL, "a forked child ended with status ", status);
  // The hold is still the parent's.
  const absl::Status shared = tensor.Share(Access::kRead, absl::Milliseconds(1)).status();
  if (!shift.Forgotten(shared)) Must(shared);
}

}  // namespace

void ForkChildren(Shift& shift) {
  while (shift.Next()) {
    shift.Rest(20000);
    if (!shift.arena.scores().no_forks && shift.dice.OneIn(50)) ForkOnce(shift);
  }
}

}  // namespace tensorbroker::chaos
