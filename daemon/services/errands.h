// Calls that cannot be answered in one turn, because they need memory or wait for something.

#ifndef TENSORBROKER_DAEMON_SERVICES_ERRANDS_H_
#define TENSORBROKER_DAEMON_SERVICES_ERRANDS_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "daemon/core.h"
#include "daemon/io/workers.h"

namespace tensorbroker::daemon {

// What came of one attempt at an errand.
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

struct Errand {
  ClientId client = 0;
  size_t bytes = 0;   // Of its request.
  std::string topic;  // The name or stream whose changes it waits for.
  Deadline deadline = Deadline::At(0);
  // Both run in a turn, `attempt` only while the client is connected. It is given what it ordered;
  // whatever of that the ledger has not taken in the end is freed.
  std::function<Step(NewObjects)> attempt;
  std::function<void(absl::Status)> finish;
};

// Every method needs a Turn.
class Errands {
 public:
  Errands(Core& core, Workers& workers) : core_(core), workers_(workers) {}

  absl::Status Start(EventLoop& loop);

  void Run(Errand errand);

  // Fails every errand, now and from now on.
  void Stop();

 private:
  struct Running {
    Errand errand;
    uid_t uid;
    std::vector<v1::ObjectRecord> objects;
  };
  using Shared = std::shared_ptr<Running>;

  void Attempt(const Shared& running);
  void Finish(const Shared& running, absl::Status status);
  void RetryIf(absl::FunctionRef<bool(const Errand&)> which);
  void OnCommit(const v1::Transaction& transaction);

  Core& core_;
  Workers& workers_;
  Timer timer_;
  std::multimap<Deadline, Shared> waiting_;
  std::map<ClientId, size_t> counts_;
  std::map<uid_t, size_t> bytes_;
  bool stopped_ = false;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_ERRANDS_H_
