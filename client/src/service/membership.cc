#include "client/src/service/membership.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "client/src/service/server_core.h"
#include "client/src/stream/subscriber_control.h"
#include "shm/os/interruption.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

// How long a stream's publisher may keep this worker from other callers, while it admits a seat.
// After such a wait has been in vain, there is no other for a while.
constexpr absl::Duration kPatienceUpstream = absl::Milliseconds(10);
constexpr absl::Duration kImpatience = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::shared_ptr<Membership>> Membership::Join(Session& session,
                                                             v1::ServeRequest request,
                                                             const MemoryKinds& memory) {
  TB_ASSIGN_OR_RETURN(Held<v1::ServiceTable> held, session.Acquire(request, session.UsualTimes()));
  const v1::ServiceTable& table = held.response;
  if (table.index() >= service::kMaxWorkers)
    return absl::DataLossError("tensorbrokerd gave a bad index");
  TB_ASSIGN_OR_RETURN(auto fds, session.Fetch(held.hold.id(), {table.board(), table.bell()}));
  TB_ASSIGN_OR_RETURN(auto presence,
                      Presence::Mark(std::move(fds[0]), table.worker(), /*writable=*/true));
  return MakeUninheritable<Membership>(std::move(held.hold), std::move(request), memory,
                                       std::move(held.response), std::move(presence),
                                       std::move(fds[1]));
}

Membership::Membership(Hold hold, v1::ServeRequest request, MemoryKinds memory,
                       v1::ServiceTable table, std::unique_ptr<Presence> presence, UniqueFd bell)
    : hold_(std::move(hold)),
      memory_(std::move(memory)),
      worker_(table.worker()),
      index_(table.index()),
      presence_(std::move(presence)),
      bell_(std::move(bell)),
      others_heal_by_(request.heals() ? Deadline::After(absl::Seconds(2)) : Deadline::At(0)),
      request_(std::move(request)),
      first_table_(std::move(table)) {
  SetAsleep(false);  // A dead worker may have left its bit.
}

void Membership::Start(const std::shared_ptr<ServerCore>& server) {
  server_ = server;
  Apply(std::exchange(first_table_, {})).IgnoreError();  // Watching begins with another try.
  hold_.session().Watch(hold_.id(), weak_from_this());
}

void Membership::SetAsleep(bool asleep) const {
  service::SharedBits& sleepers = presence_->board().sleepers;
  asleep ? sleepers.Set(index_) : sleepers.Clear(index_);
}

void Membership::WakeOthers() const { eventfd_write(bell_.get(), 1); }

absl::StatusOr<std::shared_ptr<const Frame>> Membership::ClaimUpstream(
    const CarriedBuffer& buffer) {
  using Outcome = UpstreamClaim::Outcome;
  // One caller's streams must not keep another's out.
  if (!upstreams_.HasRoomFor(buffer)) upstreams_.Clear();
  for (std::optional<Deadline> patience;;) {
    UpstreamClaim claim = upstreams_.Claim(buffer);
    if (claim.outcome == Outcome::kTaken) return std::move(claim.frame);
    if (claim.outcome == Outcome::kRefused)
      return Annotate(claim.why, "the request is a forwarded frame");
    if (claim.outcome == Outcome::kGone)
      return absl::NotFoundError(
          "the request is a forwarded frame, and that has gone with its stream");
    if (claim.outcome == Outcome::kFailed) return nullptr;
    if (patience && patience->passed()) {
      impatient_until_ = Deadline::After(kImpatience);
      return nullptr;
    }
    if (claim.outcome == Outcome::kUnseated) {
      if (!upstreams_.MakeSeats(std::bind_front(&Membership::JoinUpstream, this)).ok())
        return nullptr;
      TickBy(Deadline::At(0));
    } else if (impatient_until_.load().passed()) {
      TB_RETURN_IF_ERROR(InterruptibleSleep(Deadline::After(absl::Microseconds(100))));
    } else {
      return nullptr;
    }
    if (!patience) patience = Deadline::After(kPatienceUpstream);
  }
}

absl::StatusOr<std::shared_ptr<SubscriberControl>> Membership::JoinUpstream(uint64_t stream,
                                                                            uint32_t hops) const {
  Session& session = hold_.session();
  auto seat = SubscriberControl::Attach(session, session.UsualTimes(),
                                        {.name = name(),
                                         .options = {.delivery = Delivery::kLatest},
                                         .upstream = stream,
                                         .hops = hops,
                                         .by_worker = true});
  if (session.lost() || (absl::IsNotFound(seat.status()) && others_may_heal()))
    return absl::UnavailableError("the stream upstream has yet to heal");
  return seat;
}

std::vector<std::shared_ptr<Peer>> Membership::Peers() {
  std::vector<std::shared_ptr<Peer>> living;
  const std::lock_guard lock(mutex_);
  living.reserve(peers_.size());
  std::erase_if(peers_, [&](const auto& each) {
    if (std::shared_ptr<Peer> peer = each.second.lock()) living.push_back(std::move(peer));
    return each.second.expired();
  });
  return living;
}

void Membership::Shed() {
  for (const std::shared_ptr<Peer>& peer : Peers()) peer->Shed();
}

absl::Status Membership::Sync() {
  v1::UpdateServiceRequest request;
  request.set_hold(hold_.id());
  request.set_since(version_);
  request.set_closing(closing_);
  TB_ASSIGN_OR_RETURN(const v1::ServiceTable table,
                      hold_.session().Call(request, hold_.session().UsualTimes()));
  return Apply(table);
}

absl::Status Membership::Apply(const v1::ServiceTable& table) {
  request_.set_heals(true);
  request_.set_owner(table.owner());
  *request_.mutable_permissions() = table.permissions();
  std::map<uint64_t, std::shared_ptr<Peer>> known;
  for (std::shared_ptr<Peer>& peer : Peers()) {
    if (!std::ranges::binary_search(table.channel_ids(), peer->id())) peer->gone = true;
    known.emplace(peer->id(), std::move(peer));
  }
  const std::shared_ptr<ServerCore> server = server_.lock();
  if (server != nullptr) server->DropGonePeers();
  absl::Status outcome;
  for (const v1::ServiceTable::Channel& channel : table.channels()) {
    if (const auto found = known.find(channel.id()); found != known.end()) {
      outcome.Update(found->second->Apply(channel, table.version()));
    } else if (server != nullptr) {
      if (const absl::Status added = AddPeer(channel, *server); !absl::IsNotFound(added))
        outcome.Update(added);
    }
  }
  if (outcome.ok()) version_ = table.version();
  return outcome;
}

absl::Status Membership::AddPeer(const v1::ServiceTable::Channel& channel, ServerCore& server) {
  TB_ASSIGN_OR_RETURN(auto fds,
                      hold_.session().Fetch(hold_.id(), {channel.board(), channel.bell()}));
  TB_ASSIGN_OR_RETURN(Region board, MapCallBoard(fds[0].get()));
  const auto peer = MakeUninheritable<Peer>(
      std::static_pointer_cast<Membership>(shared_from_this()), channel.id(), std::move(board));
  std::unique_lock lock(mutex_);
  peers_[channel.id()] = peer;
  lock.unlock();
  return server.AddPeer(peer, fds[1].get());
}

void Membership::Tick() {
  bool rested = false;
  for (const std::shared_ptr<Peer>& peer : Peers())
    rested |= peer->rest.exchange(Peer::Rest::kNone) != Peer::Rest::kNone;
  if (const Deadline next = upstreams_.DropIdle(orphaned()); next != Deadline::Never())
    TickBy(next);
  if (const std::shared_ptr<ServerCore> server = server_.lock(); server != nullptr && rested)
    server->Wake();
}

void Membership::Orphaned(Session* successor) {
  for (const std::shared_ptr<Peer>& peer : Peers()) {
    if (!presence_->IsAlive(peer->id())) peer->gone = true;
  }
  const std::shared_ptr<ServerCore> server = server_.lock();
  if (server == nullptr || closing_) return;
  server->DropGonePeers();
  if (successor == nullptr || !next_try_.passed()) return;
  const absl::Status healed = server->Join(*successor, request_);
  if (!healed.ok() && !IsUnanswered(healed)) next_try_ = Deadline::After(absl::Seconds(1));
}

void Membership::Detach() {
  SetAsleep(false);
  closing_ = true;
  hold_.session().SyncBy(hold_.id(), Deadline::At(0));
}

}  // namespace tensorbroker::internal
