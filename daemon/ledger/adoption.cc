// Streams that a publisher brings back to a daemon that has no saved state. Each seat is kept for
// its subscriber by an absent client, until the subscriber reclaims it or its doorbell hangs up.

#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

// Whether the blocks are on the board, and no slot has two active ones.
bool AreWellPlaced(const v1::AdoptStreamRequest& request) {
  std::vector<bool> taken(request.stream().geometry().slots());
  uint64_t last_id = 0;
  for (const v1::Block& block : request.blocks()) {
    if (block.id() <= std::exchange(last_id, block.id()) || !v1::BlockUse_IsValid(block.use()) ||
        block.count() == 0 || uint64_t{block.first_slot()} + block.count() > taken.size()) {
      return false;
    }
    if (block.retired() || block.use() != v1::BLOCK_REGULAR) continue;
    for (uint32_t slot = block.first_slot(); slot < block.first_slot() + block.count(); ++slot) {
      if (taken[slot]) return false;
      taken[slot] = true;
    }
  }
  return true;
}

}  // namespace

absl::Status Ledger::CheckAdoption(ClientId client, const v1::AdoptStreamRequest& request) const {
  const v1::CreateStreamRequest& stream = request.stream();
  if (stream.hold() != request.hold()) return absl::InvalidArgumentError("the holds differ");
  TB_RETURN_IF_ERROR(CheckStreamRequest(client, stream));
  const auto clashes = [&](const auto& other) {
    return other.first == stream.name() || other.second.id() == request.id();
  };
  if (absl::c_any_of(tables().streams, clashes)) {
    return absl::AlreadyExistsError(
        absl::StrFormat("stream %s has been created again meanwhile", Quote(stream.name())));
  }
  if (request.id() == 0 || request.id() >= first_id_) {
    return absl::InvalidArgumentError("the stream's id is not an earlier daemon's");
  }
  if (std::cmp_greater(request.blocks_size(), kMaxBlockRecords) || !AreWellPlaced(request) ||
      (!request.blocks().empty() && request.blocks().rbegin()->id() >= first_id_)) {
    return absl::InvalidArgumentError("the blocks do not match the stream's geometry");
  }
  uint64_t room = 0;
  for (const v1::Seat& seat : request.seats()) {
    TB_RETURN_IF_ERROR(stream::CheckSeat(seat.room(), seat.backlog()));
    if (!v1::Delivery_IsValid(seat.delivery())) {
      return absl::InvalidArgumentError("a seat's delivery is unknown");
    }
    room += seat.room();
  }
  if (room >= stream.geometry().slots())
    return absl::InvalidArgumentError("the pool has no room for the seats");
  return absl::OkStatus();
}

absl::Status Ledger::AdoptStream(ClientId client, const v1::AdoptStreamRequest& request,
                                 absl::Span<const Layout> layouts, NewObjects objects) {
  TB_RETURN_IF_ERROR(CheckAdoption(client, request));
  TB_ASSIGN_OR_RETURN(v1::StreamRecord stream,
                      NewStream(client, request.stream(), layouts.front()));
  std::vector<v1::ViewRecord> views;
  uint64_t layout_bytes = 0;
  for (const Layout& layout : layouts.subspan(1)) {
    TB_ASSIGN_OR_RETURN(views.emplace_back(), DraftView(stream.payer(), layout));
    layout_bytes += views.back().layout().size();
  }
  TB_RETURN_IF_ERROR(CheckLayoutRoom(stream.payer(), layout_bytes));

  stream = Revise(std::move(stream));
  stream.set_id(request.id());
  stream.set_board(objects.front().id());
  stream.set_epoch(request.epoch());
  stream.set_imported(request.imported());
  stream.set_sparse(request.sparse());
  stream.set_since(std::clamp<int64_t>(request.since(), 0, Now()));
  stream.set_mappings_version(stream.version());
  NewObjects buffers = objects.subspan(1 + 2 * request.seats().size());
  PutObjects(objects.first(objects.size() - buffers.size()));
  auto view = views.begin();
  for (const v1::Block& offered : request.blocks()) {
    v1::BlockRecord block;
    block.set_stream(stream.id());
    block.set_id(offered.id());
    if (!offered.buffers().empty())
      block.set_view(PutView(std::move(*view++), buffers.first(offered.buffers_size())));
    buffers.remove_prefix(offered.buffers_size());
    block.set_first_slot(offered.first_slot());
    block.set_count(offered.count());
    block.set_use(offered.use());
    block.set_epoch(stream.epoch());
    block.set_retired(offered.retired() || offered.buffers().empty());
    block.set_version(stream.version());
    Put(std::move(block));
  }
  Put(std::move(stream));
  PutPublisher({client, request.hold()}, request.stream().name());

  objects.remove_prefix(1);
  for (const v1::Seat& seat : request.seats()) {
    v1::Process process;
    process.set_name("(absent)");
    process.set_uid(ProcessOf(client).uid());
    v1::HoldRecord hold = NewHold(AddAbsentClient(std::move(process)));
    v1::HoldRecord::Subscriber& subscriber = *hold.mutable_subscriber();
    subscriber.set_stream(request.stream().name());
    subscriber.set_seat(objects[0].id());
    subscriber.set_doorbell(objects[1].id());
    subscriber.set_delivery(seat.delivery());
    subscriber.set_room(seat.room());
    subscriber.set_backlog(seat.backlog());
    subscriber.set_epoch(request.epoch());
    subscriber.set_hops(seat.hops());
    Put(std::move(hold));
    objects.remove_prefix(2);
  }
  return absl::OkStatus();
}

absl::Status Ledger::ReclaimSeat(ClientId client, const v1::ReclaimSeatRequest& request,
                                 absl::FunctionRef<uint64_t(ObjectId)> key_of) {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  const v1::StreamRecord* stream = Find(tables().streams, request.name());
  if (stream == nullptr) {
    return absl::NotFoundError(absl::StrFormat("there is no stream %s", Quote(request.name())));
  }
  TB_RETURN_IF_ERROR(RequireReader(*stream, client));
  for (const HoldKey key : records_.AttachedTo(request.name()).subscribers) {
    v1::HoldRecord hold = tables().holds.at(key);
    if (stream->id() != request.stream() || !tables().clients.at(key.client).absent() ||
        request.key() == 0 || key_of(hold.subscriber().seat()) != request.key()) {
      continue;
    }
    hold.set_client(client);
    hold.set_id(request.hold());
    for (const ObjectId id : {hold.subscriber().seat(), hold.subscriber().doorbell()}) {
      SetPayer(id, ProcessOf(client).uid());
    }
    Put(std::move(hold));
    Disconnect(key.client);
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "stream %s keeps no seat for this subscriber; subscribe again", Quote(request.name())));
}

}  // namespace tensorbroker::daemon
