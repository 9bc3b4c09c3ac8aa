// The ledger's streams: who is attached to each.

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "daemon/ledger/rights.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

// For subscribers that are slow to move on, while their publishers keep changing their options.
constexpr int kMaxOldBoards = 8;

bool IsSameBoard(v1::Geometry first, const v1::Geometry& second) {
  first.set_metadata_bytes(second.metadata_bytes());
  return first.SerializeAsString() == second.SerializeAsString();
}

absl::Status CheckDelivery(const v1::StreamRecord& stream, v1::Delivery delivery) {
  if (delivery != v1::DELIVERY_LOSSLESS || stream.geometry().allow_lossless())
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "stream %s does not allow lossless delivery, which could stall its publisher; create it "
      "with allow_lossless",
      Quote(stream.name())));
}

}  // namespace

absl::Status Ledger::CheckStreamRequest(ClientId client,
                                        const v1::CreateStreamRequest& request) const {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  TB_RETURN_IF_ERROR(CheckPermissions(request.permissions()));
  const v1::Geometry& geometry = request.geometry();
  if (geometry.metadata_bytes() > stream::kMaxMetadataBytes) {
    return absl::InvalidArgumentError(absl::StrFormat("metadata_bytes is %d; the limit is %d",
                                                      geometry.metadata_bytes(),
                                                      stream::kMaxMetadataBytes));
  }
  TB_RETURN_IF_ERROR(RequireCreator(rules_.For(request.name()), ProcessOf(client), request.name()));
  return wire::ToGeometry(geometry).status();
}

void Ledger::PutPublisher(HoldKey key, const std::string& stream, bool took_over) {
  v1::HoldRecord hold = NewHold(key);
  hold.mutable_publisher()->set_stream(stream);
  hold.mutable_publisher()->set_took_over(took_over);
  Put(std::move(hold));
}

absl::StatusOr<v1::StreamRecord> Ledger::NewStream(ClientId client,
                                                   const v1::CreateStreamRequest& request,
                                                   const Layout& layout) const {
  v1::StreamRecord stream;
  stream.set_name(request.name());
  stream.set_owner(ProcessOf(client).uid());
  stream.set_payer(stream.owner());
  *stream.mutable_permissions() = request.permissions();
  *stream.mutable_geometry() = request.geometry();
  *stream.mutable_memory() = request.memory();
  stream.set_layout(ToProto(layout).SerializeAsString());
  TB_RETURN_IF_ERROR(CheckEncodedSize(stream.layout().size()));
  stream.set_imported(request.offer() != 0);
  stream.set_since(Now());
  return stream;
}

absl::StatusOr<StreamDraft> Ledger::DraftStream(ClientId client,
                                                const v1::CreateStreamRequest& request,
                                                const Layout& layout) const {
  TB_RETURN_IF_ERROR(CheckStreamRequest(client, request));
  TB_ASSIGN_OR_RETURN(v1::StreamRecord stream, NewStream(client, request, layout));
  if (const absl::Status room = CheckSlots(stream, NeededSlots(stream, {}) + 1); !room.ok()) {
    return absl::InvalidArgumentError(room.message());
  }
  const v1::StreamRecord* const old = Find(tables().streams, request.name());
  if (old == nullptr) return StreamDraft{std::move(stream)};
  return DraftTakeover(client, *old, stream, layout.total_bytes());
}

absl::Status Ledger::RequireReader(const v1::StreamRecord& stream, ClientId client) const {
  return RightsOf(stream).Require(ProcessOf(client), v1::ACCESS_READ, "subscribe to");
}

uint64_t Ledger::QuarterOfBudget(ClientId client) const {
  return std::min(limits_.bytes, limits_.Of(ProcessOf(client).uid()).bytes) / 4;
}

absl::StatusOr<StreamDraft> Ledger::DraftTakeover(ClientId client, const v1::StreamRecord& old,
                                                  const v1::StreamRecord& wanted,
                                                  uint64_t slot_bytes) const {
  const Rights rights = RightsOf(old);
  const v1::Process& process = ProcessOf(client);
  TB_RETURN_IF_ERROR(rights.Require(process, v1::ACCESS_READ_WRITE, "publish to"));
  if (const std::optional<HoldKey> publisher = records_.AttachedTo(old.name()).publisher) {
    return absl::AlreadyExistsError(absl::StrFormat("stream %s has a publisher already: %s",
                                                    Quote(old.name()),
                                                    Describe(ProcessOf(publisher->client))));
  }

  StreamDraft draft{old};
  v1::StreamRecord& stream = draft.stream;
  TB_ASSIGN_OR_RETURN(*stream.mutable_permissions(),
                      rights.Replaced(process, wanted.permissions()));
  *stream.mutable_geometry() = wanted.geometry();
  *stream.mutable_memory() = wanted.memory();
  stream.set_payer(wanted.payer());
  const bool grows = slot_bytes > stream::kSmallFrameBytes &&
                     slot_bytes > ParseLayout(old.layout()).value_or(Layout()).total_bytes();
  // A subscriber whose share would now be very large must ask for it again, or it could have the
  // publisher refused.
  const auto crowds = [&](HoldKey key) {
    const v1::HoldRecord::Subscriber& seat = tables().holds.at(key).subscriber();
    const uint64_t share = ShareOf(stream, seat.room(), seat.backlog(), seat.delivery());
    return grows && share > uint64_t{2} * wire::kFirstRoom &&
           (share > stream::kMaxBlocks / 4 || share > QuarterOfBudget(key.client) / slot_bytes);
  };
  // Whoever has the old board and blocks mapped could go on reading them, so they must not be used
  // again.
  draft.needs_board = !IsSameBoard(old.geometry(), stream.geometry()) ||
                      !SamePermissions(old.permissions(), stream.permissions()) ||
                      std::ranges::any_of(SeatsOf(old), crowds);
  if (draft.needs_board) {
    stream.set_layout(wanted.layout());
    stream.set_imported(wanted.imported());
  }
  for (const HoldKey key : SeatsOf(old)) {
    draft.seats.push_back(key);
    const bool may_follow =
        !crowds(key) && RequireReader(stream, key.client).ok() &&
        CheckDelivery(stream, tables().holds.at(key).subscriber().delivery()).ok() &&
        CheckSlots(stream, NeededSlots(stream, draft.seats)).ok();
    if (draft.needs_board && !may_follow) draft.seats.pop_back();
  }
  return draft;
}

absl::Status Ledger::CreateStream(HoldKey hold, StreamDraft draft, NewObjects board,
                                  const BlockPlan& blocks) {
  TB_ASSIGN_OR_RETURN(const v1::ViewRecord view,
                      CheckBlocks(draft.stream, draft.stream.layout(), blocks));
  v1::StreamRecord stream = Revise(std::move(draft.stream));
  const v1::StreamRecord* const old = Find(tables().streams, stream.name());
  if (old == nullptr) stream.set_id(NewId());
  stream.set_publishers(stream.publishers() + 1);
  RetireIf(stream,
           [&](const v1::BlockRecord& block) { return draft.needs_board || !IsActive(block); });
  for (const HoldKey key : SeatsOf(stream)) {
    if (!absl::c_linear_search(draft.seats, key)) Erase(tables().holds.at(key));
  }
  if (draft.needs_board && old != nullptr) {
    *stream.add_old_boards() = BoardsOf(*old).back();
    stream.set_epoch(old->epoch() + 1);
    DropOldBoards(stream);
  }
  if (draft.needs_board) {
    stream.set_board(board.front().id());
    PutObjects(board);
    PutBlocks(stream, view, blocks);
  }
  SetPayer(stream.board(), stream.payer());
  const std::string name = stream.name();
  Put(std::move(stream));
  PutPublisher(hold, name, !draft.needs_board);
  return absl::OkStatus();
}

void Ledger::DropOldBoards(v1::StreamRecord& stream) {
  uint32_t oldest = stream.epoch();
  for (const HoldKey key : SeatsOf(stream))
    oldest = std::min(oldest, tables().holds.at(key).subscriber().epoch());
  auto& boards = *stream.mutable_old_boards();
  while (!boards.empty() && (boards.begin()->epoch() < oldest || boards.size() > kMaxOldBoards)) {
    DropIf(stream, [epoch = boards.begin()->epoch()](const v1::BlockRecord& block) {
      return block.epoch() == epoch;
    });
    boards.erase(boards.begin());
  }
}

absl::StatusOr<const v1::StreamRecord*> Ledger::CheckSubscriber(
    ClientId client, const v1::SubscribeRequest& request) const {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  TB_RETURN_IF_ERROR(stream::CheckSeat(request.room(), request.backlog()));
  if (!v1::Delivery_IsValid(request.delivery())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("delivery %d is unknown", request.delivery()));
  }
  if (request.by_worker()) return CheckUpstream(client, request);
  const v1::StreamRecord* stream = Find(tables().streams, request.name());
  if (stream == nullptr) {
    return absl::NotFoundError(absl::StrFormat("there is no stream %s", Quote(request.name())));
  }
  TB_RETURN_IF_ERROR(RequireReader(*stream, client));
  if (request.upstream() != 0 || request.hops() != 0) return CheckUpstream(client, request);
  TB_RETURN_IF_ERROR(CheckDelivery(*stream, request.delivery()));
  return stream;
}

absl::Status Ledger::Subscribe(ClientId client, const v1::SubscribeRequest& request,
                               NewObjects objects, const BlockPlan& blocks) {
  const v1::StreamRecord& stream = request.upstream() != 0 ? *FindStream(request.upstream())
                                                           : tables().streams.at(request.name());
  TB_RETURN_IF_ERROR(AddBlocks(stream, blocks));
  PutObjects(objects);
  v1::HoldRecord hold = NewHold({client, request.hold()});
  v1::HoldRecord::Subscriber& subscriber = *hold.mutable_subscriber();
  subscriber.set_stream(stream.name());
  subscriber.set_seat(objects[0].id());
  subscriber.set_doorbell(objects[1].id());
  subscriber.set_doorbell_read(objects[2].id());
  subscriber.set_delivery(request.delivery());
  subscriber.set_room(request.room());
  subscriber.set_backlog(request.backlog());
  subscriber.set_epoch(stream.epoch());
  subscriber.set_hops(request.hops());
  Put(std::move(hold));
  AttachmentsChanged(std::string(stream.name()));
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> Ledger::RoomFor(ClientId client, const v1::UpdateSeatRequest& request,
                                         uint64_t slot_bytes) const {
  const HoldKey hold{client, request.hold()};
  const uint32_t wanted = request.room();
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, AttachedStream(hold));
  const v1::HoldRecord& record = tables().holds.at(hold);
  if (!record.has_subscriber())
    return absl::PermissionDeniedError(absl::StrFormat("hold %d is a publisher's", hold.id));
  TB_RETURN_IF_ERROR(stream::CheckSeat(wanted, 0));
  const uint32_t room = record.subscriber().room();
  // A call that timed out may arrive after a later one, whose room the subscriber is using by now.
  if (wanted <= room) return request.since() < record.subscriber().room_version() ? room : wanted;
  if (!stream->geometry().elastic() || stream->imported()) {
    return absl::ResourceExhaustedError("its pool is fixed or imported, and so cannot grow");
  }
  const uint64_t quarter = QuarterOfBudget(hold.client);
  const uint64_t affordable = quarter / std::max<uint64_t>(slot_bytes, 1);
  if (affordable > room) return std::min<uint64_t>(wanted, affordable);
  return absl::ResourceExhaustedError(absl::StrFormat(
      "more would pass %s, which is a quarter of its budget", FormatBytes(quarter)));
}

absl::Status Ledger::UpdateSeat(ClientId client, const v1::UpdateSeatRequest& request,
                                uint32_t room, const BlockPlan& blocks) {
  v1::HoldRecord record = tables().holds.at({client, request.hold()});
  v1::HoldRecord::Subscriber& seat = *record.mutable_subscriber();
  const v1::StreamRecord& stream = tables().streams.at(seat.stream());
  const uint32_t epoch = std::max(seat.epoch(), std::min(request.epoch(), stream.epoch()));
  if (room == seat.room() && epoch == seat.epoch() && !request.released_retired())
    return absl::OkStatus();
  TB_RETURN_IF_ERROR(AddBlocks(stream, blocks));
  if (room != seat.room()) seat.set_room_version(NewId());
  seat.set_room(room);
  seat.set_epoch(epoch);
  Update(std::move(record));
  AttachmentsChanged(std::string(stream.name()));
  return absl::OkStatus();
}

void Ledger::AttachmentsChanged(const std::string& stream) {
  v1::StreamRecord record = Revise(tables().streams.at(stream));
  const Attached& attached = records_.AttachedTo(stream);
  if (!attached.publisher && attached.subscribers.empty()) {
    DropIf(record, [](const v1::BlockRecord&) { return true; });
    return Erase(std::move(record));
  }
  DropOldBoards(record);
  Put(std::move(record));
}

absl::StatusOr<const v1::StreamRecord*> Ledger::AttachedStream(HoldKey hold) const {
  const v1::HoldRecord* record = Find(tables().holds, hold);
  if (record == nullptr || StreamOf(*record).empty()) {
    return absl::NotFoundError(absl::StrFormat("hold %d is on no stream", hold.id));
  }
  return &tables().streams.at(StreamOf(*record));
}

absl::StatusOr<const v1::StreamRecord*> Ledger::PublishedStream(HoldKey hold) const {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, AttachedStream(hold));
  if (records_.AttachedTo(stream->name()).publisher == hold) return stream;
  return absl::PermissionDeniedError(absl::StrFormat("hold %d is a subscriber's", hold.id));
}

absl::StatusOr<v1::Access> Ledger::AuthorizeAttachment(const v1::HoldRecord& hold,
                                                       ObjectId object) const {
  const v1::StreamRecord& stream = tables().streams.at(StreamOf(hold));
  const uint32_t oldest = OldestEpochOf(stream, hold);
  const auto is_board = [&](const v1::StreamRecord::Board& board) {
    return board.id() == object && board.epoch() >= oldest;
  };
  const auto has_buffer = [&](const v1::BlockRecord& block) {
    return block.epoch() >= oldest && absl::c_linear_search(BuffersOf(tables(), block), object);
  };
  if (object == stream.board() || absl::c_any_of(stream.old_boards(), is_board) ||
      std::ranges::any_of(BlocksOf(tables(), stream), has_buffer)) {
    return hold.has_publisher() ? v1::ACCESS_READ_WRITE : v1::ACCESS_READ;
  }
  for (const HoldKey key : records_.AttachedTo(stream.name()).subscribers) {
    const bool own = key == HoldKey{hold.client(), hold.id()};
    if (!own && !hold.has_publisher()) continue;
    const v1::HoldRecord::Subscriber& subscriber = tables().holds.at(key).subscriber();
    if (object == subscriber.seat() || object == subscriber.doorbell() ||
        (own && object != 0 && object == subscriber.doorbell_read())) {
      return v1::ACCESS_READ_WRITE;
    }
  }
  return absl::NotFoundError(absl::StrFormat("object %d is not, or no longer, part of stream %s",
                                             object, Quote(stream.name())));
}

}  // namespace tensorbroker::daemon
