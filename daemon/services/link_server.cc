#include "daemon/services/link_server.h"

#include <fcntl.h>

#include <utility>

#include "daemon/services/forwarding.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

// A generous figure for its sockets, its gRPC connection and its records.
constexpr uint64_t kBytesOfClient = 128 << 10;

}  // namespace

absl::Status LinkServer::Start(UniqueFd listener) {
  Core& core = context_.core;
  TB_RETURN_IF_ERROR(sweep_timer_.Start(context_.loop, [this] { SweepUnread(); }));
  observer_ = core.Observe([this](Transaction& transaction, const v1::ChangeSet& change_set) {
    TellClients(transaction.ledger(), change_set);
    TellMembers(transaction.ledger(), change_set);
  });
  {
    Transaction transaction(core);
    for (const auto& [id, client] : std::map(transaction.ledger().tables().clients))
      if (!client.absent() && !client.retired()) Resume(transaction, client);
    for (const auto& [name, stream] : transaction.ledger().tables().streams)
      TellAttached(transaction.ledger(), stream);
  }
  return acceptor_.Start(context_.loop, std::move(listener),
                         [this](UniqueFd socket, const ucred& peer) {
                           const absl::Status accepted = Accept(socket, peer);
                           if (accepted.ok()) return;
                           Refuse(socket.get(), accepted);
                           context_.workers.Discard(peer.uid, std::move(socket));
                         });
}

void LinkServer::Resume(Transaction& transaction, const v1::ClientRecord& client) {
  const uid_t uid = client.process().uid();
  Link::Parts parts{.client = client.id(),
                    .uid = uid,
                    .charge = quota_.Force({.uid = uid, .clients = 1}),
                    .socket = context_.store.Take({StoreKey::kSocket, client.id()}),
                    .pidfd = context_.store.Take({StoreKey::kPidfd, client.id()})};
  // One that died meanwhile shows at once in the loop, as a hang-up or on its pidfd.
  if (Add(transaction, client.id(), std::make_unique<Link>(context_, std::move(parts))).ok()) {
    Of(transaction.ledger(), client.id()).Resumed(transaction.ledger());
  } else {
    transaction.ledger().Disconnect(client.id());
  }
}

absl::Status LinkServer::Accept(const UniqueFd& socket, const ucred& peer) {
  SweepUnread();
  Link::Parts parts{.uid = peer.uid};
  TB_ASSIGN_OR_RETURN(parts.charge, quota_.Reserve({.uid = peer.uid, .clients = 1}));
  TB_RETURN_IF_ERROR(context_.core.object_manager().headroom().ClaimForDaemon(kBytesOfClient));
  TB_ASSIGN_OR_RETURN(v1::Process process, IdentifyPeer(socket.get(), peer));
  const ClientId client = [this] {
    Transaction transaction(context_.core);
    return transaction.ledger().NewId();
  }();
  parts.client = client;
  TB_ASSIGN_OR_RETURN(UniqueFd kept, OwnFd(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0), "accepting"));
  TB_ASSIGN_OR_RETURN(parts.socket,
                      context_.store.Put({StoreKey::kSocket, client}, std::move(kept)));
  Transaction transaction(context_.core);
  return Add(transaction, client,
             std::make_unique<Link>(context_, std::move(parts), std::move(process)));
}

absl::Status LinkServer::Add(const Transaction& transaction, ClientId client,
                             std::unique_ptr<Link> link) {
  absl::Status watched = link->Watch([this, client] { Drop(client); });
  if (watched.ok()) {
    links_[client] = std::move(link);
  } else {
    link->Close(transaction);
  }
  return watched;
}

void LinkServer::Drop(ClientId client) {
  {
    Transaction transaction(context_.core);
    unread_.push_back(links_.extract(client).mapped()->Close(transaction));
    Ledger& ledger = transaction.ledger();
    if (ledger.tables().clients.contains(client))
      DisconnectAndLinger(ledger, context_.core.object_manager(), client);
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

void LinkServer::TellClients(const Ledger& ledger, const v1::ChangeSet& change_set) {
  std::set<std::string> relisted;
  for (const v1::Change& change : change_set.changes()) {
    if (change.hold().has_publisher()) relisted.insert(StreamOf(change.hold()));
    if (change.has_stream() && change.erase()) {
      relisted.insert(change.stream().name());
      told_.erase(change.stream().id());
    }
  }
  for (const v1::Change& change : change_set.changes()) {  // Those that a takeover has shut out.
    const v1::HoldRecord& hold = change.hold();
    if (change.erase() && hold.has_subscriber() && relisted.contains(StreamOf(hold)) &&
        links_.contains(hold.client()) && ledger.records().AttachedTo(StreamOf(hold)).publisher) {
      Of(ledger, hold.client()).HoldChanged(ledger, hold.id());
    }
  }
  for (const std::string& name : ChangedStreams(change_set)) {
    if (const v1::StreamRecord* stream = Find(ledger.tables().streams, name))
      TellAttached(ledger, *stream);
  }
  for (const std::string& name : relisted) {
    for (const auto& [client, link] : links_) link->ListingChanged(ledger, name);
  }
}

void LinkServer::TellMembers(const Ledger& ledger, const v1::ChangeSet& change_set) {
  std::set<HoldKey> told;
  const auto tell = [&told](const std::map<uint64_t, HoldKey>& members) {
    for (const auto& [id, key] : members) told.insert(key);
  };
  for (const v1::Change& change : change_set.changes()) {
    const v1::HoldRecord& hold = change.hold();
    if (!change.has_service() && !hold.has_worker() && hold.caller().channel() == 0) continue;
    const Members& members = ledger.records().MembersOf(
        change.has_service() ? change.service().name() : ServiceOf(hold));
    if (!hold.has_worker()) tell(members.workers);
    if (!hold.has_caller()) tell(members.channels);
    if (hold.has_caller() && !change.erase()) told.insert({hold.client(), hold.id()});
    if (change.has_service() || (hold.has_worker() && members.workers.size() == 1))
      told.insert(members.watchers.begin(), members.watchers.end());
  }
  for (const v1::Change& change : change_set.changes()) {
    if (change.block().use() != v1::BLOCK_REPLIES || change.erase()) continue;
    for (const auto& [name, members] : ledger.records().members()) {
      if (const HoldKey* caller = Find(members.channels, change.block().stream()))
        told.insert(*caller);
    }
  }
  for (const HoldKey key : told) {
    if (links_.contains(key.client)) Of(ledger, key.client).HoldChanged(ledger, key.id);
  }
}

void LinkServer::TellAttached(const Ledger& ledger, const v1::StreamRecord& stream) {
  const Attached& attached = ledger.records().AttachedTo(stream.name());
  if (attached.publisher)
    Of(ledger, attached.publisher->client).HoldChanged(ledger, attached.publisher->id);
  if (std::exchange(told_[stream.id()], stream.mappings_version()) == stream.mappings_version())
    return;
  for (const HoldKey key : attached.subscribers) {
    if (links_.contains(key.client)) Of(ledger, key.client).HoldChanged(ledger, key.id);
  }
}

}  // namespace tensorbroker::daemon
