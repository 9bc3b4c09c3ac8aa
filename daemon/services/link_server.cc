#include "daemon/services/link_server.h"

#include <fcntl.h>

#include <utility>

#include "shm/status_macros.h"

namespace tensorbroker::daemon {

absl::Status LinkServer::Start(UniqueFd listener) {
  Core& core = context_.core;
  TB_RETURN_IF_ERROR(sweep_timer_.Start(context_.loop, [this] { SweepUnread(); }));
  core.Observe([this](const v1::Transaction& transaction) {
    for (const std::string& name : ChangedStreams(transaction)) TellPublisher(name);
  });
  {
    const Core::Turn turn(core);
    for (const auto& [id, client] : std::map(core.ledger().tables().clients)) Resume(client);
    for (const auto& [name, stream] : core.ledger().tables().streams) TellPublisher(name);
  }
  return acceptor_.Start(context_.loop, std::move(listener),
                         [this](UniqueFd socket, const ucred& peer) {
                           const absl::Status accepted = Accept(socket, peer);
                           if (accepted.ok()) return;
                           Refuse(socket.get(), accepted);
                           context_.workers.Discard(peer.uid, std::move(socket));
                         });
}

void LinkServer::Resume(const v1::ClientRecord& client) {
  const uid_t uid = client.process().uid();
  Link::Parts parts{.client = client.id(),
                    .uid = uid,
                    .charge = quota_.Force({.uid = uid, .clients = 1}),
                    .socket = context_.store.Take({StoreKey::kSocket, client.id()}),
                    .pidfd = context_.store.Take({StoreKey::kPidfd, client.id()})};
  // One that died meanwhile shows at once in the loop, as a hang-up or on its pidfd.
  if (Add(client.id(), std::make_unique<Link>(context_, std::move(parts))).ok()) {
    Of(client.id()).Resumed();
  } else {
    context_.core.ledger().Disconnect(client.id());
  }
}

absl::Status LinkServer::Accept(const UniqueFd& socket, const ucred& peer) {
  SweepUnread();
  Link::Parts parts{.uid = peer.uid};
  TB_ASSIGN_OR_RETURN(parts.charge, quota_.Reserve({.uid = peer.uid, .clients = 1}));
  TB_ASSIGN_OR_RETURN(v1::Process process, IdentifyPeer(socket.get(), peer));
  const ClientId client = [this] {
    const Core::Turn turn(context_.core);
    return context_.core.ledger().NewId();
  }();
  parts.client = client;
  TB_ASSIGN_OR_RETURN(UniqueFd kept, OwnFd(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0), "accepting"));
  TB_ASSIGN_OR_RETURN(parts.socket,
                      context_.store.Put({StoreKey::kSocket, client}, std::move(kept)));
  const Core::Turn turn(context_.core);
  return Add(client, std::make_unique<Link>(context_, std::move(parts), std::move(process)));
}

absl::Status LinkServer::Add(ClientId client, std::unique_ptr<Link> link) {
  absl::Status watched = link->Watch([this, client] { Drop(client); });
  if (watched.ok()) {
    links_[client] = std::move(link);
  } else {
    link->Close();
  }
  return watched;
}

void LinkServer::Drop(ClientId client) {
  {
    const Core::Turn turn(context_.core);
    unread_.push_back(links_.extract(client).mapped()->Close());
    Ledger& ledger = context_.core.ledger();
    if (ledger.tables().clients.contains(client)) ledger.Disconnect(client);
  }
  SweepUnread();
}

void LinkServer::SweepUnread() {
  unread_.remove_if([this](Link::Parts& parts) {
    if (HasUnreadPackets(parts.socket.get())) return false;
    const uid_t uid = parts.uid;
    context_.workers.Discard(uid, std::move(parts));
    return true;
  });
  if (!unread_.empty()) sweep_timer_.Set(Deadline::After(absl::Seconds(1)));
}

void LinkServer::TellPublisher(const std::string& stream) {
  const std::optional<HoldKey> publisher =
      context_.core.ledger().records().AttachedTo(stream).publisher;
  if (publisher) Of(publisher->client).SeatsChanged(publisher->id);
}

}  // namespace tensorbroker::daemon
