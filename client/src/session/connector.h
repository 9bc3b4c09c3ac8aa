// A Client's way to the daemon: the present session, replaced when it is lost.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_CONNECTOR_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_CONNECTOR_H_

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>

#include "client/src/session/session.h"

namespace tensorbroker::internal {

// Thread-safe.
class Connector : public std::enable_shared_from_this<Connector> {
 public:
  explicit Connector(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  // Runs `job(Session&, CallTimes)` and gives its StatusOr. If the daemon forgets the session
  // meanwhile, the job runs again on a new one.
  template <typename Job>
  std::invoke_result_t<Job, Session&, CallTimes> Run(absl::Duration wait, Job job) {
    wait = std::max(wait, absl::ZeroDuration());
    const CallTimes times{Deadline::After(wait), Deadline::After(wait + endpoint_.timeout)};
    while (true) {
      TB_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session,
                          LiveSession({times.answer, times.answer}));
      auto result = job(*session, times);
      if (result.ok() || !session->lost() || times.answer.passed()) return result;
    }
  }

  // If it has to connect, it waits until `times.wait` for a daemon to be there.
  absl::StatusOr<std::shared_ptr<Session>> LiveSession(CallTimes times);

 private:
  struct Current {
    std::mutex mutex;
    std::shared_ptr<Session> session;
  };

  const Endpoint endpoint_;
  PerProcess<Current> current_;  // So a forked child makes a session of its own.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_CONNECTOR_H_
