// The ledger's tickets and names.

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

constexpr int64_t kNeverExpires = INT64_MAX;
constexpr uint64_t kMaxTicketMillis = uint64_t{24} * 60 * 60 * 1000;

absl::Status CheckAccess(v1::Access access) {
  if (v1::Access_IsValid(access)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("access %d is unknown", access));
}

absl::Status CheckSingle(const v1::ViewRecord& view, bool single, const char* cure) {
  if (!single || view.tensors() == 1) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("this is a set of %d tensors; use %s", view.tensors(), cure));
}

absl::Status NoSuchName(const std::string& name) {
  return absl::NotFoundError(absl::StrFormat("nothing is bound to the name %s", Quote(name)));
}

}  // namespace

absl::StatusOr<Ledger::Selected> Ledger::Select(ClientId client,
                                                const v1::Selection& selection) const {
  TB_ASSIGN_OR_RETURN(const v1::HoldRecord::Handle* handle, HandleOf({client, selection.hold()}));
  const v1::ViewRecord& held = tables().views.at(handle->view());
  if (std::cmp_greater_equal(selection.more_holds_size(), kMaxBuffers) ||
      selection.story().size() > wire::kMaxStoryBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a selection may have %d holds, and a story of %d bytes", kMaxBuffers,
                        wire::kMaxStoryBytes));
  }
  std::vector<ObjectId> buffers(held.buffers().begin(), held.buffers().end());
  for (const uint64_t hold : selection.more_holds()) {
    TB_ASSIGN_OR_RETURN(const v1::HoldRecord::Handle* other, HandleOf({client, hold}));
    absl::c_copy(tables().views.at(other->view()).buffers(), std::back_inserter(buffers));
  }
  TB_ASSIGN_OR_RETURN(const Layout layout, FromProto(selection.layout()));
  if (std::cmp_not_equal(layout.buffers().size(), selection.buffers_size())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("buffers: %d are selected for a layout that has %d",
                        selection.buffers_size(), layout.buffers().size()));
  }
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, DraftView(ProcessOf(client).uid(), layout));
  for (int place = 0; place < selection.buffers_size(); ++place) {
    const uint32_t index = selection.buffers(place);
    if (index >= buffers.size()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("buffers[%d]: the hold has no buffer %d", place, index));
    }
    const v1::ObjectRecord& buffer = tables().objects.at(buffers[index]);
    if (layout.buffers()[place].size > buffer.size()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("buffers[%d].size: %d bytes do not fit a buffer of %d", place,
                          layout.buffers()[place].size, buffer.size()));
    }
    view.add_buffers(buffer.id());
  }
  view.set_story(selection.story());
  const bool whole = view.layout() == held.layout() && view.story() == held.story() &&
                     absl::c_equal(view.buffers(), held.buffers());
  if (whole) view.set_id(held.id());
  TB_RETURN_IF_ERROR(CheckLayoutRoom(view.payer(), whole ? 0 : DescriptionBytes(view)));
  const bool read_only = held.read_only() || view.read_only() || !selection.more_holds().empty();
  const v1::Access access = read_only ? v1::ACCESS_READ : handle->access();
  return Selected{std::move(view), access};
}

absl::Status Ledger::Share(ClientId client, const v1::ShareRequest& request, std::string secret) {
  TB_RETURN_IF_ERROR(CheckAccess(request.access()));
  if (request.lifetime_ms() == 0 || request.lifetime_ms() > kMaxTicketMillis) {
    return absl::InvalidArgumentError(
        "a ticket's lifetime must be from 1 ms to 24 hours; bind a name to keep a buffer longer");
  }
  TB_ASSIGN_OR_RETURN(Selected selected, Select(client, request.selection()));
  if (request.access() > selected.access) {
    return absl::PermissionDeniedError("this is read-only, so it cannot be shared for writing");
  }
  const uid_t uid = ProcessOf(client).uid();
  if (records_.CountsOf(uid).tickets >= limits_.Of(uid).tickets) {
    return AtUserLimit(uid, limits_.Of(uid).tickets, "tickets",
                       "redeem some, or raise each_user.tickets in the daemon's config");
  }
  v1::TicketRecord ticket;
  ticket.set_secret(std::move(secret));
  ticket.set_view(PutView(std::move(selected.view), {}));
  ticket.set_access(request.access());
  ticket.set_owner(uid);
  ticket.set_since(Now());
  const int64_t lifetime = static_cast<int64_t>(request.lifetime_ms()) * 1'000'000;
  ticket.set_expires(request.while_connected() ? kNeverExpires : ticket.since() + lifetime);
  if (request.while_connected()) {
    ticket.set_keeper(client);
    ticket.set_grace(lifetime);
  }
  Put(std::move(ticket));
  return absl::OkStatus();
}

absl::Status Ledger::Redeem(ClientId client, const v1::RedeemRequest& request) {
  const HoldKey hold{client, request.hold()};
  TB_RETURN_IF_ERROR(CheckNewHold(hold));
  const v1::TicketRecord* ticket = Find(tables().tickets, request.ticket());
  if (ticket == nullptr || ticket->expires() <= Now()) {
    return absl::NotFoundError(
        "no such ticket: it is mistyped, was redeemed or revoked, ran out, or is from before the "
        "daemon was restarted");
  }
  TB_RETURN_IF_ERROR(
      CheckSingle(tables().views.at(ticket->view()), request.single_tensor(), "RedeemSet"));
  PutHandle(hold, ticket->view(), ticket->access(), 0);
  Erase(*ticket);
  return absl::OkStatus();
}

void Ledger::ExpireTickets() {
  const auto& expiries = records_.expiries();
  for (const int64_t now = Now(); !expiries.empty() && expiries.begin()->first <= now;) {
    Erase(tables().tickets.at(expiries.begin()->second));
  }
}

void Ledger::PassOnTickets(ClientId leaver) {
  std::vector<v1::TicketRecord> kept;
  const auto& expiries = records_.expiries();
  for (auto next = expiries.lower_bound({kNeverExpires, ""}); next != expiries.end(); ++next) {
    const v1::TicketRecord& ticket = tables().tickets.at(next->second);
    if (ticket.keeper() == leaver) kept.push_back(ticket);
  }
  if (kept.empty()) return;
  const v1::Process& process = ProcessOf(leaver);
  const auto heir = std::ranges::find_if(tables().clients, [&](const auto& entry) {
    const v1::ClientRecord& other = entry.second;
    return other.id() != leaver && !other.absent() && process.pid() != 0 &&
           other.process().pid() == process.pid() && other.process().uid() == process.uid();
  });
  for (v1::TicketRecord& ticket : kept) {
    ticket.set_keeper(heir != tables().clients.end() ? heir->first : 0);
    if (ticket.keeper() == 0) ticket.set_expires(Now() + ticket.grace());
    Put(std::move(ticket));
  }
}

size_t Ledger::RevokeTickets(absl::FunctionRef<bool(const v1::TicketRecord&)> which) {
  const size_t before = tables().tickets.size();
  EraseIf(tables().tickets, which);
  return before - tables().tickets.size();
}

absl::StatusOr<uint64_t> Ledger::Bind(ClientId client, const v1::BindRequest& request) {
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  TB_RETURN_IF_ERROR(CheckPermissions(request.permissions()));
  TB_ASSIGN_OR_RETURN(Selected selected, Select(client, request.selection()));
  const v1::Process& process = ProcessOf(client);
  v1::NameRecord name;
  if (const v1::NameRecord* old = Find(tables().names, request.name())) {
    const Rights rights = RightsOf(*old);
    TB_RETURN_IF_ERROR(rights.Require(process, v1::ACCESS_READ_WRITE, "rebind"));
    TB_ASSIGN_OR_RETURN(*name.mutable_permissions(),
                        rights.Updated(process, request.permissions()));
    name.set_owner(old->owner());
  } else {
    TB_RETURN_IF_ERROR(RequireCreator(rules_.For(request.name()), process, request.name()));
    if (const uint64_t limit = limits_.Of(process.uid()).names;
        records_.CountsOf(process.uid()).names >= limit) {
      return AtUserLimit(process.uid(), limit, "names",
                         "unbind some, or raise each_user.names in the daemon's config");
    }
    *name.mutable_permissions() = request.permissions();
    name.set_owner(process.uid());
  }
  const uint64_t generation = NewId();
  name.set_name(request.name());
  name.set_generation(generation);
  name.set_view(PutView(std::move(selected.view), {}));
  name.set_access(selected.access);
  name.set_since(Now());
  name.set_writer(process.name());
  Put(std::move(name));
  return generation;
}

absl::Status Ledger::Open(ClientId client, const v1::OpenRequest& request) {
  const HoldKey hold{client, request.hold()};
  TB_RETURN_IF_ERROR(CheckNewHold(hold));
  TB_RETURN_IF_ERROR(CheckAccess(request.access()));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  const v1::NameRecord* name = Find(tables().names, request.name());
  if (name == nullptr) return NoSuchName(request.name());
  const bool writing = request.access() == v1::ACCESS_READ_WRITE;
  TB_RETURN_IF_ERROR(
      RightsOf(*name).Require(ProcessOf(client), request.access(), writing ? "write to" : "open"));
  if (name->generation() <= request.newer_than()) {
    return absl::NotFoundError(absl::StrFormat("%s has no generation newer than %d",
                                               Quote(name->name()), request.newer_than()));
  }
  if (request.access() > name->access()) {
    return absl::PermissionDeniedError(
        absl::StrFormat("%s is bound to read-only memory", Quote(name->name())));
  }
  TB_RETURN_IF_ERROR(
      CheckSingle(tables().views.at(name->view()), request.single_tensor(), "OpenSet"));
  PutHandle(hold, name->view(), request.access(), name->generation());
  return absl::OkStatus();
}

absl::Status Ledger::Unbind(const v1::Process& process, const std::string& name) {
  const v1::NameRecord* record = Find(tables().names, name);
  if (record == nullptr) return NoSuchName(name);
  TB_RETURN_IF_ERROR(RightsOf(*record).Require(process, v1::ACCESS_READ_WRITE, "unbind"));
  Erase(*record);
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
