// Seats that receive nothing, and only hold frames that are forwarded. A reader of forwarded frames
// has one on each stream that has their memory, and a dead forwarder's stays for a while.

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

const v1::StreamRecord* Ledger::FindStream(uint64_t id) const {
  for (const auto& [name, stream] : tables().streams) {
    if (stream.id() == id) return &stream;
  }
  return nullptr;
}

bool Ledger::IsPassive(HoldKey seat) const {
  return tables().holds.at(seat).subscriber().hops() != 0 ||
         tables().clients.at(seat.client).lingering();
}

absl::StatusOr<const v1::StreamRecord*> Ledger::CheckUpstream(
    ClientId client, const v1::SubscribeRequest& request) const {
  if (request.hops() == 0 || request.hops() > stream::kMaxHops ||
      request.delivery() != v1::DELIVERY_LATEST || request.backlog() != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a seat upstream needs 1 to %d hops, latest delivery and no backlog", stream::kMaxHops));
  }
  // A sender that names a stream which it may not read could have its own readers pass that on.
  // A worker asks that of each caller instead.
  const v1::StreamRecord* const upstream = FindStream(request.upstream());
  if (upstream == nullptr || (!request.by_worker() && !ForwarderReads(request.name(), *upstream))) {
    return absl::NotFoundError(
        absl::StrFormat("the publisher of stream %s reads no stream whose id is %d",
                        Quote(request.name()), request.upstream()));
  }
  TB_RETURN_IF_ERROR(RequireReader(*upstream, client));
  return upstream;
}

absl::Status Ledger::CheckCallerReads(const v1::HoldRecord& channel, uint64_t stream) const {
  const v1::StreamRecord* const upstream = FindStream(stream);
  if (upstream != nullptr && AccessTo(*upstream, channel.client())) return absl::OkStatus();
  return absl::NotFoundError(absl::StrFormat(
      "its stream has gone, or the caller may not read that; its id is %d", stream));
}

bool Ledger::ForwarderReads(const std::string& name, const v1::StreamRecord& upstream) const {
  const v1::StreamRecord& forwarding = tables().streams.at(name);
  const std::optional<HoldKey> forwarder = records_.AttachedTo(forwarding.name()).publisher;
  return (forwarder && AccessTo(upstream, forwarder->client)) ||
         upstream.owner() == forwarding.payer() ||
         std::ranges::any_of(SeatsOf(upstream), [&](HoldKey seat) {
           return ProcessOf(seat.client).uid() == forwarding.payer();
         });
}

void Ledger::LetSeatLinger(HoldKey seat) {
  v1::HoldRecord hold = tables().holds.at(seat);
  const HoldKey heir = AddAbsentClient(ProcessOf(seat.client), /*lingering=*/true);
  hold.set_client(heir.client);
  hold.set_id(heir.id);
  hold.mutable_subscriber()->set_delivery(v1::DELIVERY_LATEST);
  hold.mutable_subscriber()->set_backlog(0);
  Put(std::move(hold));
  DropHold(seat);
}

}  // namespace tensorbroker::daemon
