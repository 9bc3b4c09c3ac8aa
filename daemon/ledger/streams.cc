// The ledger's streams: who is attached, and which pools they hold.

#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/features.h"
#include "daemon/ledger/ledger.h"
#include "daemon/ledger/rights.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr int kMaxPools = 16;

std::string DescribeGeometry(const v1::Geometry& geometry) {
  return absl::StrFormat("depth %d, %d loans, %d slots, lossless %s", geometry.depth(),
                         geometry.loans(), geometry.slots(),
                         geometry.allow_lossless() ? "allowed" : "not allowed");
}

void AppendPool(v1::StreamRecord& stream, uint32_t generation, ViewId view) {
  v1::StreamRecord::Pool& pool = *stream.add_pools();
  pool.set_generation(generation);
  pool.set_view(view);
}

// Claims are on slots. So memory that was in two would be written through one while it is read
// through the other, whichever generations they are of.
absl::Status CheckSlotsApart(const Tables& tables, const v1::StreamRecord& stream,
                             NewObjects pool) {
  std::map<std::pair<int, uint64_t>, size_t> slot_of;
  const auto place = [&](const v1::ObjectRecord& object, size_t index, size_t count) {
    const uint64_t inode = object.dma_buf() != 0 ? object.dma_buf() : object.backing().imported();
    if (inode == 0) return absl::OkStatus();
    const size_t slot = index * stream.geometry().slots() / count;
    const size_t other = slot_of.try_emplace({object.backing().type(), inode}, slot).first->second;
    if (other == slot) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "slot %d of stream %s would have the memory of slot %d; give each slot its own, in the "
        "same order as any earlier publisher",
        slot, Quote(stream.name()), other));
  };
  for (const v1::StreamRecord::Pool& old : stream.pools()) {
    const auto& ids = tables.views.at(old.view()).buffers();
    for (int index = 0; index < ids.size(); ++index) {
      TB_RETURN_IF_ERROR(place(tables.objects.at(ids[index]), index, ids.size()));
    }
  }
  for (size_t index = 0; index < pool.size(); ++index) {
    TB_RETURN_IF_ERROR(place(pool[index], index, pool.size()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Ledger::CheckStreamRequest(ClientId client,
                                        const v1::CreateStreamRequest& request) const {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  TB_RETURN_IF_ERROR(CheckRequestedFeatures(request, tables().clients.at(client)));
  TB_RETURN_IF_ERROR(CheckPermissions(request.permissions()));
  return wire::ToGeometry(request.geometry()).status();
}

void Ledger::PutPublisher(HoldKey key, const std::string& stream) {
  v1::HoldRecord hold = NewHold(key);
  hold.mutable_publisher()->set_stream(stream);
  Put(std::move(hold));
}

absl::Status Ledger::CreateStream(ClientId client, const v1::CreateStreamRequest& request,
                                  const Layout& layout, NewObjects objects) {
  TB_RETURN_IF_ERROR(CheckStreamRequest(client, request));
  const uid_t uid = ProcessOf(client).uid();
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, DraftView(uid, layout));
  v1::StreamRecord stream;
  stream.set_name(request.name());
  stream.set_owner(uid);
  *stream.mutable_permissions() = request.permissions();
  *stream.mutable_geometry() = request.geometry();
  stream.set_features(request.features());
  stream.set_release(RecordedRelease(tables().clients.at(client)));
  TB_RETURN_IF_ERROR(CheckSlotsApart(tables(), stream, objects.subspan(1)));
  stream.set_id(NewId());
  stream.set_since(Now());
  stream.set_board(objects.front().id());
  PutObjects(objects.first(1));
  AppendPool(stream, 1, PutView(std::move(view), objects.subspan(1)));
  Put(std::move(stream));
  PutPublisher({client, request.hold()}, request.name());
  return absl::OkStatus();
}

absl::Status Ledger::TakeOver(ClientId client, const v1::CreateStreamRequest& request) {
  TB_RETURN_IF_ERROR(CheckStreamRequest(client, request));
  const v1::StreamRecord& old = tables().streams.at(request.name());
  const Rights rights(old);
  TB_RETURN_IF_ERROR(rights.Require(ProcessOf(client), v1::ACCESS_READ_WRITE, "publish to"));
  if (const std::optional<HoldKey> publisher = records_.AttachedTo(old.name()).publisher) {
    return absl::AlreadyExistsError(absl::StrFormat("stream %s has a publisher already: %s",
                                                    Quote(old.name()),
                                                    Describe(ProcessOf(publisher->client))));
  }
  const std::string has = DescribeGeometry(old.geometry());
  if (const std::string wanted = DescribeGeometry(request.geometry()); wanted != has) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "stream %s has %s, and this asks for %s; ask for the same, or end its subscribers first",
        Quote(old.name()), has, wanted));
  }
  const v1::ClientRecord& successor = tables().clients.at(client);
  TB_RETURN_IF_ERROR(CheckTakeOverFeatures(successor, request));
  v1::StreamRecord stream = old;
  // No need is ever dropped, since an earlier publisher's frames may still be in the window.
  stream.set_features(old.features() | request.features());
  if (stream.features() != old.features()) stream.set_release(RecordedRelease(successor));
  TB_ASSIGN_OR_RETURN(*stream.mutable_permissions(),
                      rights.Updated(ProcessOf(client), request.permissions()));
  Put(std::move(stream));
  PutPublisher({client, request.hold()}, request.name());
  return absl::OkStatus();
}

absl::Status Ledger::CheckTakeOverFeatures(const v1::ClientRecord& publisher,
                                           const v1::CreateStreamRequest& request) const {
  TB_RETURN_IF_ERROR(CheckJoinerFeatures(tables().streams.at(request.name()), publisher));
  for (const HoldKey key : records_.AttachedTo(request.name()).subscribers) {
    TB_RETURN_IF_ERROR(CheckSeatedFeatures(request, publisher, tables().clients.at(key.client)));
  }
  return absl::OkStatus();
}

absl::Status Ledger::CheckRoom(const v1::StreamRecord& stream, uint32_t max_held) const {
  uint64_t held = max_held;
  for (const HoldKey key : records_.AttachedTo(stream.name()).subscribers) {
    held += tables().holds.at(key).subscriber().max_held();
  }
  const v1::Geometry& geometry = stream.geometry();
  const uint64_t needed = held + geometry.depth() + geometry.loans();
  if (needed <= geometry.slots()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "stream %s has %d slots and needs %d (depth %d + %d on loan + %d held by subscribers); lower "
      "max_held, or create it with more slots",
      Quote(stream.name()), geometry.slots(), needed, geometry.depth(), geometry.loans(), held));
}

absl::Status Ledger::Subscribe(ClientId client, const v1::SubscribeRequest& request,
                               NewObjects objects) {
  const HoldKey key{client, request.hold()};
  TB_RETURN_IF_ERROR(CheckNewHold(key));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  TB_RETURN_IF_ERROR(stream::CheckMaxHeld(request.max_held()));
  if (!v1::Delivery_IsValid(request.delivery())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("delivery %d is unknown", request.delivery()));
  }
  const v1::StreamRecord* stream = Find(tables().streams, request.name());
  if (stream == nullptr) {
    return absl::NotFoundError(absl::StrFormat("there is no stream %s", Quote(request.name())));
  }
  TB_RETURN_IF_ERROR(Rights(*stream).Require(ProcessOf(client), v1::ACCESS_READ, "subscribe to"));
  TB_RETURN_IF_ERROR(CheckJoinerFeatures(*stream, tables().clients.at(client)));
  if (request.delivery() == v1::DELIVERY_LOSSLESS && !stream->geometry().allow_lossless()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "stream %s does not allow lossless delivery, which could stall its publisher; create it "
        "with allow_lossless",
        Quote(stream->name())));
  }
  TB_RETURN_IF_ERROR(CheckRoom(*stream, request.max_held()));
  PutObjects(objects);
  v1::HoldRecord hold = NewHold(key);
  v1::HoldRecord::Subscriber& subscriber = *hold.mutable_subscriber();
  subscriber.set_stream(request.name());
  subscriber.set_seat(objects[0].id());
  subscriber.set_doorbell(objects[1].id());
  subscriber.set_doorbell_ear(objects[2].id());
  subscriber.set_delivery(request.delivery());
  subscriber.set_max_held(request.max_held());
  subscriber.set_features(tables().clients.at(client).features());
  Put(std::move(hold));
  AttachmentsChanged(request.name());
  return absl::OkStatus();
}

void Ledger::AttachmentsChanged(const std::string& stream) {
  v1::StreamRecord record = tables().streams.at(stream);
  const Attached& attached = records_.AttachedTo(stream);
  if (!attached.publisher && attached.subscribers.empty()) return Erase(std::move(record));
  record.set_seats_version(record.seats_version() + 1);
  Put(std::move(record));
}

absl::StatusOr<const v1::StreamRecord*> Ledger::AttachedStream(HoldKey hold) const {
  const v1::HoldRecord* record = Find(tables().holds, hold);
  if (record == nullptr || record->has_handle()) {
    return absl::NotFoundError(absl::StrFormat("hold %d is on no stream", hold.id));
  }
  return &tables().streams.at(StreamOf(*record));
}

absl::StatusOr<const v1::StreamRecord*> Ledger::PublishedStream(HoldKey hold) const {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, AttachedStream(hold));
  if (records_.AttachedTo(stream->name()).publisher == hold) return stream;
  return absl::PermissionDeniedError(absl::StrFormat("hold %d is a subscriber's", hold.id));
}

absl::Status Ledger::CheckNewPool(HoldKey hold, uint32_t generation) const {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, PublishedStream(hold));
  if (generation <= stream->pools().rbegin()->generation()) {
    return absl::InvalidArgumentError(absl::StrFormat("generation %d is not new", generation));
  }
  if (stream->pools_size() >= kMaxPools) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "stream %s has frames in %d generations of its pool, which is the limit; create it with "
        "its largest layout",
        Quote(stream->name()), kMaxPools));
  }
  return absl::OkStatus();
}

absl::Status Ledger::AddPool(HoldKey hold, uint32_t generation, const Layout& layout,
                             NewObjects buffers) {
  TB_RETURN_IF_ERROR(CheckNewPool(hold, generation));
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, DraftView(ProcessOf(hold.client).uid(), layout));
  v1::StreamRecord stream = **PublishedStream(hold);
  TB_RETURN_IF_ERROR(CheckSlotsApart(tables(), stream, buffers));
  AppendPool(stream, generation, PutView(std::move(view), buffers));
  Put(std::move(stream));
  return absl::OkStatus();
}

void Ledger::TrimPools(const std::string& stream, const std::set<uint32_t>& in_use) {
  const v1::StreamRecord& old = tables().streams.at(stream);
  v1::StreamRecord trimmed = old;
  trimmed.clear_pools();
  for (const v1::StreamRecord::Pool& pool : old.pools()) {
    if (in_use.contains(pool.generation()) || &pool == &*old.pools().rbegin()) {
      *trimmed.add_pools() = pool;
    }
  }
  if (trimmed.pools_size() < old.pools_size()) Put(std::move(trimmed));
}

absl::StatusOr<v1::Access> Ledger::AuthorizeAttachment(const v1::HoldRecord& hold,
                                                       ObjectId object) const {
  const v1::StreamRecord& stream = tables().streams.at(StreamOf(hold));
  const auto has_object = [&](const v1::StreamRecord::Pool& pool) {
    return absl::c_linear_search(tables().views.at(pool.view()).buffers(), object);
  };
  if (object == stream.board() || absl::c_any_of(stream.pools(), has_object)) {
    return hold.has_publisher() ? v1::ACCESS_READ_WRITE : v1::ACCESS_READ;
  }
  for (const HoldKey key : records_.AttachedTo(stream.name()).subscribers) {
    const bool own = key == HoldKey{hold.client(), hold.id()};
    if (!own && !hold.has_publisher()) continue;
    const v1::HoldRecord::Subscriber& subscriber = tables().holds.at(key).subscriber();
    if (object == subscriber.seat() || object == subscriber.doorbell() ||
        (own && object == subscriber.doorbell_ear())) {
      return v1::ACCESS_READ_WRITE;
    }
  }
  return absl::NotFoundError(absl::StrFormat("object %d is not, or no longer, part of stream %s",
                                             object, Quote(stream.name())));
}

}  // namespace tensorbroker::daemon
