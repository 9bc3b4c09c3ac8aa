#include "daemon/ledger/ledger.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

// More than the calls that the daemon lets wait: a client counts those on their way too.
constexpr size_t kMaxWatermarkPending = 4 * wire::kMaxPendingCalls;

bool IsOpen(const v1::HoldWatermark* watermark, uint64_t hold) {
  return watermark == nullptr || hold >= watermark->next_hold() ||
         absl::c_linear_search(watermark->pending(), hold);
}

}  // namespace

absl::Status AtUserLimit(uid_t uid, uint64_t limit, std::string_view what, std::string_view cure) {
  return absl::ResourceExhaustedError(absl::StrFormat("uid %d has reached its limit of %d %s; %s",
                                                      uid, limit, std::string(what),
                                                      std::string(cure)));
}

Ledger::Ledger(Limits limits, uint64_t first_id, Clock clock, AccessRules rules,
               RoomCheck check_room)
    : limits_(std::move(limits)),
      first_id_(first_id),
      next_id_(first_id),
      clock_(std::move(clock)),
      rules_(std::move(rules)),
      check_room_(std::move(check_room)) {}

void Ledger::Note(v1::Change change) {
  records_.Apply(change);
  *changes_.add_changes() = std::move(change);
}

void Ledger::Collect() {
  for (std::vector<uint64_t> ids; !(ids = records_.TakeUnreferenced()).empty();) {
    for (const uint64_t id : ids) {
      if (records_.IsReferenced(id)) continue;
      if (const v1::ObjectRecord* object = Find(tables().objects, id)) Erase(*object);
      if (const v1::ViewRecord* view = Find(tables().views, id)) {
        v1::ViewRecord outline;
        outline.set_id(id);
        *outline.mutable_buffers() = view->buffers();
        Erase(std::move(outline));
      }
    }
  }
}

v1::ChangeSet Ledger::TakeChanges() {
  Collect();
  changes_.set_next_id(next_id_);
  return std::exchange(changes_, {});
}

void Ledger::Connect(ClientId client, std::string token, v1::Process process,
                     const v1::Versions& versions) {
  v1::ClientRecord record;
  record.set_id(client);
  record.set_token(std::move(token));
  *record.mutable_process() = std::move(process);
  record.set_since(Now());
  record.set_release(wire::ReleaseOf(versions));
  Put(std::move(record));
}

HoldKey Ledger::AddAbsentClient(v1::Process process, bool lingering) {
  const HoldKey key{.client = NewId(), .id = 1};
  v1::ClientRecord absent;
  absent.set_id(key.client);
  absent.set_absent(true);
  absent.set_lingering(lingering);
  absent.set_since(Now());
  *absent.mutable_process() = std::move(process);
  Put(std::move(absent));
  return key;
}

void Ledger::Disconnect(ClientId client) {
  PassOnTickets(client);
  for (const HoldKey key : records_.HoldsOf(client)) DropHold(key);
  if (const v1::HoldWatermark* watermark = Find(tables().watermarks, client)) Erase(*watermark);
  Erase(tables().clients.at(client));
}

absl::Status Ledger::CheckNewHold(HoldKey hold) const {
  if (hold.id == 0) return absl::InvalidArgumentError("hold ids start at 1");
  if (tables().holds.contains(hold)) {
    return absl::InvalidArgumentError(absl::StrFormat("hold %d is in use", hold.id));
  }
  if (!IsOpen(Find(tables().watermarks, hold.client), hold.id)) {
    return absl::CancelledError(absl::StrFormat("hold %d has been released", hold.id));
  }
  const uid_t uid = ProcessOf(hold.client).uid();
  if (records_.CountsOf(uid).holds >= limits_.Of(uid).holds) {
    return AtUserLimit(uid, limits_.Of(uid).holds, "holds", "release some");
  }
  return check_room_(uid, /*layout_bytes=*/0);
}

v1::HoldRecord Ledger::NewHold(HoldKey key) const {
  v1::HoldRecord hold;
  hold.set_client(key.client);
  hold.set_id(key.id);
  hold.set_since(Now());
  return hold;
}

void Ledger::PutHandle(HoldKey key, ViewId view, v1::Access access, uint64_t generation) {
  v1::HoldRecord hold = NewHold(key);
  hold.mutable_handle()->set_view(view);
  hold.mutable_handle()->set_access(access);
  hold.mutable_handle()->set_generation(generation);
  Put(std::move(hold));
}

void Ledger::DropHold(HoldKey key) {
  const v1::HoldRecord* found = Find(tables().holds, key);
  if (found == nullptr) return;
  const v1::HoldRecord hold = *found;
  Erase(hold);
  if (!StreamOf(hold).empty()) AttachmentsChanged(StreamOf(hold));
  if (!ServiceOf(hold).empty()) MemberLeft(hold);
}

void Ledger::PutObjects(NewObjects objects) {
  for (v1::ObjectRecord object : objects) {
    object.set_since(Now());
    Put(std::move(object));
  }
}

absl::StatusOr<v1::ViewRecord> Ledger::DraftView(uid_t payer, const Layout& layout) {
  v1::ViewRecord view;
  view.set_layout(ToProto(layout).SerializeAsString());
  TB_RETURN_IF_ERROR(CheckEncodedSize(view.layout().size()));
  view.set_tensors(layout.tensors().size());
  view.set_read_only(absl::c_any_of(layout.buffers(), [](const auto& b) { return b.read_only(); }));
  view.set_description(layout.ToString());
  view.set_payer(payer);
  return view;
}

absl::Status Ledger::CheckLayoutRoom(uid_t payer, uint64_t bytes) const {
  const uint64_t limit = limits_.Of(payer).layout_bytes;
  if (bytes != 0 && records_.CountsOf(payer).layout_bytes + bytes > limit) {
    return AtUserLimit(payer, limit, "bytes of layouts", "release some tensors, tickets or names");
  }
  return check_room_(payer, bytes);
}

absl::StatusOr<v1::ViewRecord> Ledger::NewView(uid_t payer, const Layout& layout) const {
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, DraftView(payer, layout));
  TB_RETURN_IF_ERROR(CheckLayoutRoom(payer, view.layout().size()));
  return view;
}

ViewId Ledger::PutView(v1::ViewRecord view, NewObjects buffers) {
  if (view.id() != 0) return view.id();
  PutObjects(buffers);
  for (const v1::ObjectRecord& buffer : buffers) view.add_buffers(buffer.id());
  const ViewId id = NewId();
  view.set_id(id);
  Put(std::move(view));
  return id;
}

absl::Status Ledger::Allocate(HoldKey hold, const Layout& layout, NewObjects buffers,
                              bool pass_on_read_only) {
  TB_RETURN_IF_ERROR(CheckNewHold(hold));
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, NewView(ProcessOf(hold.client).uid(), layout));
  if (pass_on_read_only) view.set_read_only(true);
  PutHandle(hold, PutView(std::move(view), buffers), v1::ACCESS_READ_WRITE, 0);
  return absl::OkStatus();
}

absl::Status Ledger::Release(ClientId client, const v1::ReleaseRequest& request) {
  if (std::cmp_greater(request.holds_size(), wire::kMaxReleases) ||
      std::cmp_greater(request.pending_size(), kMaxWatermarkPending)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a release may name %d holds and %d pending ones", wire::kMaxReleases,
                        kMaxWatermarkPending));
  }
  for (const uint64_t hold : request.holds()) DropHold({client, hold});

  // A release that timed out may arrive after a later one. It must not open an id again.
  const v1::HoldWatermark* old = Find(tables().watermarks, client);
  if (old != nullptr && request.next_hold() < old->next_hold()) return absl::OkStatus();
  v1::HoldWatermark watermark;
  watermark.set_client(client);
  watermark.set_next_hold(request.next_hold());
  for (const uint64_t hold : request.pending()) {
    if (IsOpen(old, hold)) watermark.add_pending(hold);
  }
  Put(std::move(watermark));
  return absl::OkStatus();
}

absl::StatusOr<const v1::HoldRecord::Handle*> Ledger::HandleOf(HoldKey hold) const {
  const v1::HoldRecord* record = Find(tables().holds, hold);
  if (record != nullptr && record->has_handle()) return &record->handle();
  return absl::NotFoundError(absl::StrFormat("hold %d is on no buffer", hold.id));
}

absl::StatusOr<v1::Access> Ledger::Authorize(HoldKey hold, ObjectId object) const {
  const v1::HoldRecord* record = Find(tables().holds, hold);
  if (record != nullptr && !ServiceOf(*record).empty()) return AuthorizeMember(*record, object);
  if (record != nullptr && !record->has_handle()) return AuthorizeAttachment(*record, object);
  if (record != nullptr &&
      absl::c_linear_search(tables().views.at(record->handle().view()).buffers(), object)) {
    return record->handle().access();
  }
  return absl::NotFoundError(absl::StrFormat("hold %d is not on object %d", hold.id, object));
}

}  // namespace tensorbroker::daemon
