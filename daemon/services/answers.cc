#include "daemon/services/answers.h"

#include <tuple>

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

v1::Pool PoolFrom(const Tables& tables, const v1::StreamRecord::Pool& record) {
  v1::Pool pool;
  pool.set_generation(record.generation());
  AddView(tables, record.view(), pool);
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
  seat.set_features(hold.subscriber().features());
  return seat;
}

void FillEntry(const v1::NameRecord& name, v1::Access most, v1::ListResponse::Entry& entry) {
  entry.set_generation(name.generation());
  entry.set_access(std::min(most, name.access()));
}

void FillEntry(const v1::StreamRecord& stream, v1::Access most, v1::ListResponse::Entry& entry) {
  entry.set_generation(stream.id());
  entry.set_access(most);
}

template <typename Table>
v1::ListResponse ListTable(const Table& table, const v1::Process& process,
                           const v1::ListRequest& request) {
  v1::ListResponse list;
  auto next = request.after() < request.prefix() ? table.lower_bound(request.prefix())
                                                 : table.upper_bound(request.after());
  for (; next != table.end() && next->first.starts_with(request.prefix()); ++next) {
    const std::optional<v1::Access> most = Rights(next->second).Of(process);
    if (!most) continue;
    if (list.entries_size() == kListPage) {
      list.set_more(true);
      break;
    }
    v1::ListResponse::Entry& entry = *list.add_entries();
    entry.set_name(next->first);
    FillEntry(next->second, *most, entry);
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
  attachment.set_features(stream->features());
  *attachment.mutable_pool() = PoolFrom(ledger.tables(), *stream->pools().rbegin());
  const v1::HoldRecord& record = ledger.tables().holds.at(hold);
  if (record.has_subscriber()) *attachment.mutable_seat() = SeatFrom(ledger, record);
  return attachment;
}

absl::StatusOr<v1::Pool> PoolOf(const Ledger& ledger, HoldKey hold, uint32_t generation) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.AttachedStream(hold));
  for (const v1::StreamRecord::Pool& pool : stream->pools()) {
    if (pool.generation() == generation) return PoolFrom(ledger.tables(), pool);
  }
  return absl::NotFoundError(absl::StrFormat("stream %s has no generation %d of its pool",
                                             Quote(stream->name()), generation));
}

absl::StatusOr<v1::SeatList> SeatsOf(const Ledger& ledger, HoldKey hold) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.PublishedStream(hold));
  v1::SeatList list;
  list.set_version(stream->seats_version());
  for (const HoldKey key : ledger.records().AttachedTo(stream->name()).subscribers) {
    *list.add_seats() = SeatFrom(ledger, ledger.tables().holds.at(key));
  }
  return list;
}

v1::ListResponse ListFor(const Ledger& ledger, ClientId client, const v1::ListRequest& request) {
  const v1::Process& process = ledger.ProcessOf(client);
  return request.streams() ? ListTable(ledger.tables().streams, process, request)
                           : ListTable(ledger.tables().names, process, request);
}

}  // namespace tensorbroker::daemon
