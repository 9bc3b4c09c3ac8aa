// The ledger's streams: who is attached to each.

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "daemon/ledger/rights.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

std::string DescribeGeometry(const v1::Geometry& geometry) {
  return absl::StrFormat("depth %d, %d loans, %d slots, lossless %s", geometry.depth(),
                         geometry.loans(), geometry.slots(),
                         geometry.allow_lossless() ? "allowed" : "not allowed");
}

absl::Status CheckSameGeometry(const v1::StreamRecord& stream,
                               const v1::CreateStreamRequest& request) {
  const v1::Geometry& has = stream.geometry();
  v1::Geometry wanted = request.geometry();
  if (request.offer() != 0 && (has.elastic() || has.packed())) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "stream %s sizes its own pool, so an imported one cannot take it over; end its subscribers "
        "first, or give its other publishers slots = %d",
        Quote(stream.name()), wanted.slots()));
  }
  // A count binds only a pool that has one.
  if (wanted.elastic() || wanted.packed() || has.elastic()) wanted.set_slots(has.slots());
  if (DescribeGeometry(has) == DescribeGeometry(wanted)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "stream %s has %s, and this asks for %s; ask for the same, or end its subscribers first",
      Quote(stream.name()), DescribeGeometry(has), DescribeGeometry(wanted)));
}

}  // namespace

absl::Status Ledger::CheckStreamRequest(ClientId client,
                                        const v1::CreateStreamRequest& request) const {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  TB_RETURN_IF_ERROR(CheckPermissions(request.permissions()));
  const v1::Geometry& geometry = request.geometry();
  if (geometry.elastic() + geometry.packed() + (request.offer() != 0) > 1) {
    return absl::InvalidArgumentError("a pool can be only one of elastic, packed and imported");
  }
  TB_RETURN_IF_ERROR(RequireStreamCreator(client, request));
  TB_RETURN_IF_ERROR(CheckServiceStream(client, request));
  return wire::ToGeometry(geometry).status();
}

void Ledger::PutPublisher(HoldKey key, const std::string& stream) {
  v1::HoldRecord hold = NewHold(key);
  hold.mutable_publisher()->set_stream(stream);
  Put(std::move(hold));
}

v1::StreamRecord Ledger::DraftStream(ClientId client,
                                     const v1::CreateStreamRequest& request) const {
  v1::StreamRecord stream;
  stream.set_name(request.name());
  stream.set_owner(ProcessOf(client).uid());
  *stream.mutable_permissions() = request.permissions();
  *stream.mutable_geometry() = request.geometry();
  stream.set_since(Now());
  stream.set_service(request.service());
  stream.set_peer(request.peer());
  if (!request.peer().empty()) stream.set_peer_id(tables().streams.at(request.peer()).id());
  return stream;
}

absl::Status Ledger::CreateStream(ClientId client, const v1::CreateStreamRequest& request,
                                  const Layout& layout, NewObjects objects) {
  TB_RETURN_IF_ERROR(CheckStreamRequest(client, request));
  v1::StreamRecord stream = DraftStream(client, request);
  TB_RETURN_IF_ERROR(AppendPool(stream, 1, stream.owner(), layout, objects.subspan(1)));
  stream.set_id(NewId());
  stream.set_board(objects.front().id());
  PutObjects(objects.first(1));
  Put(std::move(stream));
  PutPublisher({client, request.hold()}, request.name());
  return absl::OkStatus();
}

absl::Status Ledger::TakeOver(ClientId client, const v1::CreateStreamRequest& request) {
  TB_RETURN_IF_ERROR(CheckStreamRequest(client, request));
  const v1::StreamRecord& stream = tables().streams.at(request.name());
  const Rights rights = RightsOf(stream);
  TB_RETURN_IF_ERROR(rights.Require(ProcessOf(client), v1::ACCESS_READ_WRITE, "publish to"));
  if (!stream.service().empty() || !request.service().empty()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("stream %s exists, and the streams of a service are never taken over",
                        Quote(stream.name())));
  }
  if (const std::optional<HoldKey> publisher = records_.AttachedTo(stream.name()).publisher) {
    return absl::AlreadyExistsError(absl::StrFormat("stream %s has a publisher already: %s",
                                                    Quote(stream.name()),
                                                    Describe(ProcessOf(publisher->client))));
  }
  TB_RETURN_IF_ERROR(CheckSameGeometry(stream, request));
  v1::StreamRecord taken = stream;
  TB_ASSIGN_OR_RETURN(*taken.mutable_permissions(),
                      rights.Updated(ProcessOf(client), request.permissions()));
  taken.clear_pool_serial();
  Put(std::move(taken));
  PutPublisher({client, request.hold()}, request.name());
  return absl::OkStatus();
}

absl::Status Ledger::CheckRoom(const v1::StreamRecord& stream, uint32_t max_held) const {
  const v1::Geometry& geometry = stream.geometry();
  const uint64_t needed = NeededSlots(stream) + max_held;
  if (needed <= geometry.slots()) return absl::OkStatus();
  const bool sizes_itself = geometry.elastic() || geometry.packed();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "stream %s has %d slots and needs %d (depth %d + %d on loan + %d held by subscribers); lower "
      "max_held, or %s",
      Quote(stream.name()), geometry.slots(), needed, geometry.depth(), geometry.loans(),
      needed - geometry.depth() - geometry.loans(),
      sizes_itself ? "end a subscriber, since that is as far as a pool grows by itself"
                   : "create it with more slots"));
}

absl::StatusOr<uint32_t> Ledger::CheckSubscriber(ClientId client,
                                                 const v1::SubscribeRequest& request) const {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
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
  TB_RETURN_IF_ERROR(RequireReader(*stream, client));
  if (request.delivery() == v1::DELIVERY_LOSSLESS && !stream->geometry().allow_lossless()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "stream %s does not allow lossless delivery, which could stall its publisher; create it "
        "with allow_lossless",
        Quote(stream->name())));
  }
  TB_RETURN_IF_ERROR(CheckRoom(*stream, request.max_held()));
  return MissingSlots(*stream, NeededSlots(*stream) + request.max_held());
}

absl::Status Ledger::Subscribe(ClientId client, const v1::SubscribeRequest& request,
                               NewObjects objects, NewObjects buffers) {
  TB_RETURN_IF_ERROR(CheckSubscriber(client, request).status());
  GrowPool(tables().streams.at(request.name()), buffers);
  PutObjects(objects);
  v1::HoldRecord hold = NewHold({client, request.hold()});
  v1::HoldRecord::Subscriber& subscriber = *hold.mutable_subscriber();
  subscriber.set_stream(request.name());
  subscriber.set_seat(objects[0].id());
  subscriber.set_doorbell(objects[1].id());
  subscriber.set_doorbell_ear(objects[2].id());
  subscriber.set_delivery(request.delivery());
  subscriber.set_max_held(request.max_held());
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
        (own && object != 0 && object == subscriber.doorbell_ear())) {
      return v1::ACCESS_READ_WRITE;
    }
  }
  return absl::NotFoundError(absl::StrFormat("object %d is not, or no longer, part of stream %s",
                                             object, Quote(stream.name())));
}

}  // namespace tensorbroker::daemon
