// Serves fd.sock. A client lives from its hello there until its socket hangs up or it dies.

#ifndef TENSORBROKER_DAEMON_SERVICES_LINK_SERVER_H_
#define TENSORBROKER_DAEMON_SERVICES_LINK_SERVER_H_

#include <list>
#include <map>
#include <memory>

#include "daemon/io/acceptor.h"
#include "daemon/services/link.h"

namespace tensorbroker::daemon {

class LinkServer {
 public:
  LinkServer(LinkContext context, Quota& quota) : context_(context), quota_(quota) {}

  // Takes back the clients that an earlier daemon had, and drops those that it cannot.
  absl::Status Start(UniqueFd listener);

  // Of a connected client.
  Link& Of(const Ledger& /*ledger*/, ClientId client) const { return *links_.at(client); }

 private:
  void Resume(Transaction& transaction, const v1::ClientRecord& client);
  absl::Status Accept(const UniqueFd& socket, const ucred& peer);
  absl::Status Add(const Transaction& transaction, ClientId client, std::unique_ptr<Link> link);
  void Drop(ClientId client);
  void SweepUnread();
  void TellClients(const Ledger& ledger, const v1::ChangeSet& change_set);
  void TellMembers(const Ledger& ledger, const v1::ChangeSet& change_set);  // Of services.
  void TellAttached(const Ledger& ledger, const v1::StreamRecord& stream);

  LinkContext context_;
  Quota& quota_;
  // Changed on the loop's thread, in a transaction.
  std::map<ClientId, std::unique_ptr<Link>> links_;
  // Closed links whose peers have yet to read a packet, or to close. They stay charged, or a user
  // could leave any number of our descriptors in flight.
  std::list<Link::Parts> unread_;
  // By stream, the pools_version that its subscribers have been told of.
  std::map<uint64_t, uint64_t> told_;
  Timer sweep_timer_;
  Acceptor acceptor_;
  Registration observer_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_LINK_SERVER_H_
