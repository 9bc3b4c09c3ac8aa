// Calls that cannot be answered in one transaction, because they need memory or wait for something.

#ifndef TENSORBROKER_DAEMON_SERVICES_PENDING_CALLS_H_
#define TENSORBROKER_DAEMON_SERVICES_PENDING_CALLS_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "daemon/core.h"
#include "daemon/io/workers.h"

namespace tensorbroker::daemon {

// What came of one attempt at a call.
struct Step {
  // NOLINTNEXTLINE(google-explicit-constructor): an attempt returns a Status to finish.
  Step(absl::Status result) : status(std::move(result)) {}

  // Attempt again with these objects.
  static Step Make(std::vector<Order> orders) {
    Step step = absl::OkStatus();
    step.orders = std::move(orders);
    return step;
  }

  // If `status` has `code`, attempt again when something changes, until the deadline.
  static Step WaitWhile(absl::StatusCode code, absl::Status status) {
    Step step = std::move(status);
    step.wait = step.status.code() == code;
    return step;
  }

  absl::Status status;
  std::vector<Order> orders;
  bool wait = false;
};

struct PendingCall {
  ClientId client = 0;
  size_t bytes = 0;        // Of its request.
  std::string topic = {};  // The name or stream whose changes it waits for.
  Deadline deadline = Deadline::At(0);
  // Both run in a transaction, and `attempt` only while the client is connected. `attempt` gets
  // every object that its earlier attempts ordered, in order. Those that the ledger has not taken
  // when the call ends are freed.
  std::function<Step(Ledger&, NewObjects)> attempt = {};
  std::function<void(Transaction&, absl::Status)> finish = {};
};

// For a request that may wait for a name or a stream.
template <typename Request>
PendingCall WaitingCall(const Request& request, std::function<Step(Ledger&, NewObjects)> attempt) {
  const absl::Duration wait = absl::Milliseconds(std::min<uint64_t>(request.wait_ms(), INT64_MAX));
  PendingCall call{
      .bytes = request.ByteSizeLong(), .topic = request.name(), .deadline = Deadline::After(wait)};
  call.attempt = std::move(attempt);
  return call;
}

// Workers' jobs refer to it, so Stop it and drain the workers before destroying it.
class PendingCalls {
 public:
  PendingCalls(Core& core, Workers& workers) : core_(core), workers_(workers) {}

  absl::Status Start(EventLoop& loop);

  void Run(Transaction& transaction, PendingCall call);

  // Fails every call, now and from now on.
  void Stop(Transaction& transaction);

 private:
  struct Running {
    PendingCall call;
    uid_t uid;
    std::vector<v1::ObjectRecord> objects = {};
  };
  using Shared = std::shared_ptr<Running>;

  void Attempt(Transaction& transaction, const Shared& running);
  void MakeObjects(const Shared& running, const std::vector<Order>& orders);  // On a worker.
  void Finish(Transaction& transaction, const Shared& running, absl::Status status);
  void RetryIf(Transaction& transaction, absl::FunctionRef<bool(const PendingCall&)> which);
  void OnCommit(Transaction& transaction, const v1::ChangeSet& change_set);

  Core& core_;
  Workers& workers_;
  Timer timer_;
  std::multimap<Deadline, Shared> waiting_;
  std::map<ClientId, size_t> counts_;
  std::map<uid_t, size_t> bytes_;
  std::atomic<bool> stopped_ = false;  // Workers read it without the lock.
  Registration observer_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_PENDING_CALLS_H_
