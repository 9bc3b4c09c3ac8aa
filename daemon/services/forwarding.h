// What the daemon does for forwarded frames. Their readers are safe without it.

#ifndef TENSORBROKER_DAEMON_SERVICES_FORWARDING_H_
#define TENSORBROKER_DAEMON_SERVICES_FORWARDING_H_

#include "daemon/ledger/ledger.h"
#include "daemon/memory/object_manager.h"

namespace tensorbroker::daemon {

// Whether a dead subscriber's seat should stay, because it has forwarded frames that readers have
// yet to get. It does not where that would keep a live publisher short of slots.
bool ShouldLinger(const Ledger& ledger, const ObjectManager& object_manager, HoldKey seat);

// Ledger::Disconnect, but for the seats that should linger.
void DisconnectAndLinger(Ledger& ledger, const ObjectManager& object_manager, ClientId client);

// The encoded layout that describes a stream: its pool's, or if that has no tensor, the one that
// its publisher has posted for the frames that it forwards.
std::string ShownLayout(const ObjectManager& object_manager, const v1::StreamRecord& stream);

// Refuses to import `buffers` into a stream if they are in the pool of another, which `client`'s
// process reads and does not publish. Only that process's claim would protect them, and it goes
// with the process.
absl::Status CheckNotBorrowed(const Ledger& ledger, const ObjectManager& object_manager,
                              ClientId client, const std::string& into, NewObjects buffers);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_FORWARDING_H_
