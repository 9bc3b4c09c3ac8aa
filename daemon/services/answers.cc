#include "daemon/services/answers.h"

#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/rights.h"
#include "shm/os/clock.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr int kListPage = 1000;

// `answer` is a Grant or a Block.
template <typename Answer>
void AddBuffers(const Tables& tables, absl::Span<const ObjectId> ids, Answer& answer) {
  for (const ObjectId object : ids) {
    const v1::ObjectRecord& record = tables.objects.at(object);
    v1::Buffer& buffer = *answer.add_buffers();
    buffer.set_id(object);
    buffer.set_size(record.size());
    buffer.set_memory(record.memory());
    *buffer.mutable_backing() = record.backing();
  }
}

v1::Block BlockFrom(const Tables& tables, const v1::BlockRecord& record) {
  v1::Block block;
  block.set_id(record.id());
  if (record.view() != 0) block.set_layout(tables.views.at(record.view()).layout());
  AddBuffers(tables, BuffersOf(tables, record), block);
  block.set_first_slot(record.first_slot());
  block.set_count(record.count());
  block.set_use(record.use());
  block.set_epoch(record.epoch());
  block.set_retired(record.retired());
  *block.mutable_memory() = record.memory();
  return block;
}

v1::Seat SeatFrom(const Ledger& ledger, const v1::HoldRecord& hold) {
  v1::Seat seat;
  seat.set_id(hold.subscriber().seat());
  seat.set_doorbell(hold.subscriber().doorbell());
  seat.set_doorbell_read(hold.subscriber().doorbell_read());
  seat.set_delivery(hold.subscriber().delivery());
  seat.set_room(hold.subscriber().room());
  seat.set_backlog(hold.subscriber().backlog());
  seat.set_hops(hold.subscriber().hops());
  seat.set_lingering(ledger.tables().clients.at(hold.client()).lingering());
  seat.set_process(Describe(ledger.ProcessOf(hold.client())));
  return seat;
}

// It describes the blocks whose ids are `since` or later.
v1::ServiceTable::Channel ChannelFrom(const Tables& tables, const v1::HoldRecord::Caller& caller,
                                      uint64_t since) {
  v1::ServiceTable::Channel channel;
  channel.set_id(caller.channel());
  channel.set_board(caller.board());
  channel.set_bell(caller.bell());
  for (const v1::BlockRecord& block : BlocksOf(tables, caller.channel())) {
    channel.add_block_ids(block.id());
    if (block.id() >= since) *channel.add_blocks() = BlockFrom(tables, block);
  }
  return channel;
}

void DescribeToWorker(const Ledger& ledger, const v1::HoldRecord::Worker& worker, uint64_t since,
                      v1::ServiceTable& table) {
  const v1::ServiceRecord& service = ledger.tables().services.at(worker.service());
  table.set_service(service.id());
  table.set_board(service.board());
  table.set_bell(service.bell());
  table.set_owner(service.owner());
  *table.mutable_permissions() = service.permissions();
  table.set_worker(worker.id());
  table.set_index(worker.index());
  for (const auto& [id, key] : ledger.records().MembersOf(service.name()).channels) {
    const v1::HoldRecord::Caller& caller = ledger.tables().holds.at(key).caller();
    if (caller.shut_out()) continue;
    table.add_channel_ids(id);
    if (caller.version() >= since)
      *table.add_channels() = ChannelFrom(ledger.tables(), caller, UINT64_MAX);
  }
}

void DescribeToCaller(const Ledger& ledger, const v1::HoldRecord& hold, uint64_t since,
                      v1::ServiceTable& table) {
  const v1::HoldRecord::Caller& caller = hold.caller();
  *table.add_channels() = ChannelFrom(ledger.tables(), caller, since);
  const v1::ServiceRecord* const service = Find(ledger.tables().services, caller.service());
  if (service == nullptr || service->id() != caller.service_id()) return;
  bool limited = true;
  for (const auto& [id, key] : ledger.records().MembersOf(service->name()).workers) {
    const v1::HoldRecord::Worker& worker = ledger.tables().holds.at(key).worker();
    table.add_workers(id);
    if (worker.closing() || caller.shut_out()) continue;
    table.set_serving(table.serving() + 1);
    table.set_max_outstanding(table.max_outstanding() + worker.max_outstanding());
    limited &= worker.max_outstanding() != 0;
  }
  if (!limited) table.clear_max_outstanding();
  if (caller.shut_out()) return;
  table.set_service(service->id());
  table.set_board(service->board());
}

// A page of the records that `describe` gives an entry for.
template <typename Table, typename Describe>
v1::ListResponse ListTable(const Table& table, const v1::ListRequest& request, Describe describe) {
  v1::ListResponse list;
  list.set_now(NowNanos());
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
  const v1::ViewRecord& view = ledger.tables().views.at(handle->view());
  std::ignore = grant.mutable_layout()->ParseFromString(view.layout());  // It was validated.
  AddBuffers(ledger.tables(), view.buffers(), grant);
  grant.set_access(handle->access());
  grant.set_generation(handle->generation());
  grant.set_story(view.story());
  return grant;
}

absl::StatusOr<v1::Attachment> AttachmentOf(const Ledger& ledger, HoldKey hold) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.AttachedStream(hold));
  v1::Attachment attachment;
  attachment.set_stream(stream->id());
  attachment.set_name(stream->name());
  attachment.set_since(stream->since());
  *attachment.mutable_table() = *TableOf(ledger, hold, /*since=*/0);
  if (const v1::HoldRecord& record = ledger.tables().holds.at(hold); record.has_publisher()) {
    attachment.set_took_over(record.publisher().took_over());
    v1::Permissions& permissions = *attachment.mutable_permissions() = stream->permissions();
    if (stream->owner() != ledger.ProcessOf(hold.client).uid() &&
        !absl::c_linear_search(permissions.writers().users(), stream->owner())) {
      permissions.mutable_writers()->add_users(stream->owner());
    }
  }
  return attachment;
}

absl::StatusOr<v1::Table> TableOf(const Ledger& ledger, HoldKey hold, uint64_t since) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, ledger.AttachedStream(hold));
  const v1::HoldRecord& record = ledger.tables().holds.at(hold);
  const uint32_t oldest = OldestEpochOf(*stream, record);
  v1::Table table;
  table.set_version(stream->version());
  for (const v1::StreamRecord::Board& each : BoardsOf(*stream)) {
    if (each.epoch() < oldest) continue;
    v1::Table::Board& board = *table.add_boards();
    board.set_epoch(each.epoch());
    board.set_id(each.id());
    *board.mutable_geometry() = each.geometry();
  }
  for (const v1::BlockRecord& block : BlocksOf(ledger.tables(), *stream)) {
    if (block.epoch() < oldest) continue;
    table.add_block_ids(block.id());
    if (block.version() > since) *table.add_blocks() = BlockFrom(ledger.tables(), block);
  }
  for (const HoldKey key : record.has_publisher() ? ledger.SeatsOf(*stream) : std::vector{hold}) {
    *table.add_seats() = SeatFrom(ledger, ledger.tables().holds.at(key));
  }
  table.set_layout(stream->layout());
  table.set_imported(stream->imported());
  table.set_needed_slots(ledger.NeededSlots(*stream));
  table.set_warm_slots(stream->sparse() ? ledger.WarmSlots(*stream) : 0);
  return table;
}

absl::StatusOr<v1::ServiceTable> ServiceTableOf(const Ledger& ledger, HoldKey hold, uint64_t since,
                                                uint64_t channel) {
  TB_ASSIGN_OR_RETURN(const v1::HoldRecord* const member, ledger.MemberOf(hold));
  v1::ServiceTable table;
  table.set_version(ledger.next_id());
  if (member->has_worker() && channel != 0) {
    TB_ASSIGN_OR_RETURN(const v1::HoldRecord* const caller, ledger.ChannelFor(hold, channel));
    *table.add_channels() = ChannelFrom(ledger.tables(), caller->caller(), since);
  } else if (member->has_worker()) {
    DescribeToWorker(ledger, member->worker(), since, table);
  } else if (member->caller().channel() != 0) {
    DescribeToCaller(ledger, *member, since, table);
  } else if (const auto* const service = ledger.CallableService(hold.client, ServiceOf(*member))) {
    table.set_service(service->id());
  }
  return table;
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
    if (!most) return false;
    if (request.describe() && stream.name() != request.prefix()) return false;
    entry.set_generation(stream.id());
    entry.set_access(*most);
    entry.set_since(stream.since());
    entry.set_publishers(stream.publishers());
    if (const auto publisher = ledger.records().AttachedTo(stream.name()).publisher) {
      entry.set_published(true);
      entry.set_writer(ledger.ProcessOf(publisher->client).name());
    }
    if (request.describe()) *entry.mutable_geometry() = stream.geometry();
    return true;
  };
  return request.streams() ? ListTable(ledger.tables().streams, request, describe_stream)
                           : ListTable(ledger.tables().names, request, describe_name);
}

}  // namespace tensorbroker::daemon
