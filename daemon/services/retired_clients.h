// Programs that were running when the daemon was upgraded to another wire protocol. It hangs up on
// them, so each finds its daemon lost, and is told both releases when it connects again. They may
// have memory mapped, so their holds last until they exit.

#ifndef TENSORBROKER_DAEMON_SERVICES_RETIRED_CLIENTS_H_
#define TENSORBROKER_DAEMON_SERVICES_RETIRED_CLIENTS_H_

#include <map>

#include "daemon/services/link.h"

namespace tensorbroker::daemon {

// For the loop's thread.
class RetiredClients {
 public:
  explicit RetiredClients(LinkContext context) : context_(context) {}

  // Takes back those that the saved state has, and drops any that it cannot watch.
  void Start();

 private:
  struct Watched {
    StoredFd pidfd;
    Registration exit;
  };

  void HangUpOn(const v1::ClientRecord& client);
  absl::Status AwaitExit(ClientId client);

  LinkContext context_;
  std::map<ClientId, Watched> watched_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_RETIRED_CLIENTS_H_
