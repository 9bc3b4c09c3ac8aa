#include "daemon/services/answers.h"

#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/rights.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr int kListPage = 1000;

// `answer` is a Grant or a Pool.
template <typename Answer>
void AddView(const Tables& tables, ViewId id, Answer& answer) {
  const v1::ViewRecord& view = tables.views.at(id);
  std::ignore = answer.mutable_layout()->ParseFromString(view.layout());  // It was validated.
  for (const ObjectId object : view.buffers()) {
    const v1::ObjectRecord& record = tables.objects.at(object);
    v1::Buffer& buffer = *answer.add_buffers();
    buffer.set_id(object);
    buffer.set_size(record.size());
    buffer.set_memory(record.memory());
    *buffer.mutable_backing() = record.backing();
  }
}

v1::Pool PoolFrom(const Ledger& ledger, const v1::StreamRecord& stream, const PoolRecord& record) {
  v1::Pool pool;
  pool.set_first_generation(FirstGenerationOf(record));
  pool.set_generation(record.generation());
  AddView(ledger.tables(), record.view(), pool);
  *pool.mutable_slots() = record.slots();
  for (const PoolRecord& kept : stream.pools()) pool.add_kept(kept.generation());
  return pool;
}

v1::Seat SeatFrom(const Ledger& ledger, const v1::HoldRecord& hold) {
  v1::Seat seat;
  seat.set_id(hold.subscriber().seat());
  seat.set_doorbell(hold.subscriber().doorbell());
  seat.set_doorbell_ear(hold.subscriber().doorbell_ear());
  seat.set_delivery(hold.subscriber().delivery());
  seat.set_max_held(hold.subscriber().max_held());
  seat.set_process(Describe(ledger.ProcessOf(hold.client())));
  return seat;
}

// A page of the records that `describe` gives an entry for.
template <typename Table, typename Describe>
v1::ListResponse ListTable(const Table& table, const v1::ListRequest& request, Describe describe) {
  v1::ListResponse list;
  auto next = request.after() < request.prefix() ? table.lower_bound(request.prefix())
                                                 : table.upper_bound(request.after());
  for (; next != table.end() && next->first.starts_with(request.prefix()); ++next) {
    v1::ListResponse::Entry entry;
    if (!describe(next->second, entry)) continue;
    if (list.entries_size() == kListPage) {
      list.set_more(true);
      break;
    }
    entry.set_name(next->first);
    *list.add_entries() = std::move(entry);
  }
  return list;
}

}  // namespace

absl::StatusOr<v1::Grant> GrantOf(const Ledger& ledger, HoldKey hold) {
  TB_ASSIGN_OR_RETURN(const v1::HoldRecord::Handle* handle, ledger.HandleOf(hold));
  v1::Grant grant;
  AddView(ledger.tables(), handle->view(), grant);
  grant.set_access(handle->access());
  grant.set_generation(handle->generation());
  return grant;
}

absl::StatusOr<v1::Attachment> AttachmentOf(const Ledger& ledger, HoldKey hold) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.AttachedStream(hold));
  v1::Attachment attachment;
  attachment.set_stream(stream->id());
  *attachment.mutable_geometry() = stream->geometry();
  attachment.set_board(stream->board());
  *attachment.mutable_pool() = PoolFrom(ledger, *stream, NewestPool(*stream));
  const v1::HoldRecord& record = ledger.tables().holds.at(hold);
  if (record.has_subscriber()) *attachment.mutable_seat() = SeatFrom(ledger, record);
  if (record.has_publisher()) {
    v1::Permissions& permissions = *attachment.mutable_permissions() = stream->permissions();
    if (stream->owner() != ledger.ProcessOf(hold.client).uid() &&
        !absl::c_linear_search(permissions.writers().users(), stream->owner())) {
      permissions.mutable_writers()->add_users(stream->owner());
    }
  }
  return attachment;
}

absl::StatusOr<v1::Pool> PoolOf(const Ledger& ledger, HoldKey hold, uint32_t generation) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.AttachedStream(hold));
  if (const PoolRecord* record =
          generation == 0 ? &NewestPool(*stream) : PoolServing(*stream, generation)) {
    return PoolFrom(ledger, *stream, *record);
  }
  return absl::NotFoundError(absl::StrFormat("stream %s has no generation %d of its pool",
                                             Quote(stream->name()), generation));
}

absl::StatusOr<v1::SeatList> SeatsOf(const Ledger& ledger, HoldKey hold) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.PublishedStream(hold));
  v1::SeatList list;
  list.set_version(stream->seats_version());
  for (const PoolRecord& pool : stream->pools()) list.add_kept(pool.generation());
  for (const HoldKey key : ledger.records().AttachedTo(stream->name()).subscribers) {
    *list.add_seats() = SeatFrom(ledger, ledger.tables().holds.at(key));
  }
  return list;
}

v1::ListResponse ListFor(const Ledger& ledger, ClientId client, const v1::ListRequest& request) {
  using Entry = v1::ListResponse::Entry;
  const auto describe_name = [&](const v1::NameRecord& name, Entry& entry) {
    const std::optional<v1::Access> most = ledger.RightsOf(name).Of(ledger.ProcessOf(client));
    if (!most) return false;
    entry.set_generation(name.generation());
    entry.set_access(std::min(*most, name.access()));
    entry.set_writer(name.writer());
    return true;
  };
  const auto describe_stream = [&](const v1::StreamRecord& stream, Entry& entry) {
    const std::optional<v1::Access> most = ledger.AccessTo(stream, client);
    if (!most || stream.service() != request.service()) return false;
    if (request.describe() && stream.name() != request.prefix()) return false;
    entry.set_generation(stream.id());
    entry.set_access(*most);
    entry.set_peer(stream.peer_id());
    if (const auto publisher = ledger.records().AttachedTo(stream.name()).publisher) {
      entry.set_published(true);
      entry.set_writer(ledger.ProcessOf(publisher->client).name());
    }
    if (request.describe()) {
      *entry.mutable_geometry() = stream.geometry();
      entry.set_layout(ledger.tables().views.at(NewestPool(stream).view()).layout());
    }
    return true;
  };
  return request.streams() ? ListTable(ledger.tables().streams, request, describe_stream)
                           : ListTable(ledger.tables().names, request, describe_name);
}

}  // namespace tensorbroker::daemon
