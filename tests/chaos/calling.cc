// A service under chaos. Each worker of the chaos program serves it at times, and calls it at
// times. A reply's stamp is its request's, inverted.

#include <utility>

#include "tests/chaos/worker.h"
#include "tests/support/stamp.h"

namespace tensorbroker::chaos {

namespace {

constexpr absl::Duration kGlance = absl::Milliseconds(5);

// A call must have an outcome long before its deadline, whoever dies.
void CallOnce(Shift& shift, Caller& caller) {
  absl::StatusOr<Loan> loan = caller.Acquire(
      Must(Layout::Create(LayoutOf(test::Bytes(64 << shift.dice.Below(8))))), kGlance);
  if (absl::IsUnavailable(loan.status()) || absl::IsResourceExhausted(loan.status()) ||
      shift.Forgotten(loan.status()))
    return;
  const uint64_t stamp = shift.dice.Any();
  Must(loan.status());
  test::Stamp(*loan, stamp);
  PendingReply pending = Must(caller.Send(
      *std::move(loan), {.timeout = test::kPatience / 2, .retries = shift.dice.Below(3)}));
  while (!pending.Wait(kGlance)) {
    if (shift.stop.stop_requested()) return;
  }
  const absl::StatusOr<Frame> reply = pending.Get();
  const bool lost = absl::IsUnavailable(reply.status()) || absl::IsCancelled(reply.status());
  if (lost || (shift.arena.scores().no_store &&
               (absl::IsAborted(reply.status()) || absl::IsDataLoss(reply.status()))))
    return;
  Require(test::StampOf(Must(reply)) == ~stamp, "a call has another's reply");
  shift.arena.Count(kCalled);
}

}  // namespace

void ServeRequests(Shift& shift) {
  while (shift.Next()) {
    if (shift.SitOut()) continue;
    Server server =
        Must(shift.client.Serve("service", {.max_outstanding = 1 + shift.dice.Below(2)}));
    while (shift.Next() && !shift.dice.OneIn(500)) {
      absl::StatusOr<Request> request = server.Receive(kGlance);
      if (absl::IsDeadlineExceeded(request.status())) continue;
      Must(request.status());
      absl::StatusOr<Loan> loan = request->Acquire(request->frame().layout());
      if (shift.Forgotten(loan.status())) continue;
      Must(loan.status());
      test::Stamp(*loan, ~test::StampOf(request->frame()));
      Must(request->Reply(*std::move(loan)));
    }
  }
}

void CallWorkers(Shift& shift) {
  while (shift.Next()) {
    if (shift.SitOut()) continue;
    Caller caller = Must(shift.client.CreateCaller("service"));
    while (shift.Next() && !shift.dice.OneIn(200)) {
      CallOnce(shift, caller);
      shift.Rest(3000);
    }
  }
}

}  // namespace tensorbroker::chaos
