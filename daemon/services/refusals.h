// What follows when a call is refused for a right or a limit: the operator's log says so, and the
// error for a shortage of memory names who has it.

#ifndef TENSORBROKER_DAEMON_SERVICES_REFUSALS_H_
#define TENSORBROKER_DAEMON_SERVICES_REFUSALS_H_

#include <string>
#include <string_view>

#include "daemon/core.h"
#include "daemon/memory/shortage.h"

namespace tensorbroker::daemon {

// Guarded by the lock that a Transaction holds.
class Refusals {
 public:
  explicit Refusals(ObjectManager& object_manager) : object_manager_(object_manager) {}

  // Takes any failure of `client`'s call, and gives the error to answer with.
  absl::Status Report(Transaction& transaction, ClientId client, std::string_view method,
                      const absl::Status& error);

 private:
  std::string WhoHasIt(const Ledger& ledger, ClientId client, const Shortage& shortage);

  ObjectManager& object_manager_;
  Deadline next_search_ = Deadline::At(0);
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_REFUSALS_H_
