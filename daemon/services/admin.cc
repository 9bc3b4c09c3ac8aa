#include "daemon/services/admin.h"

#include <algorithm>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "daemon/io/log.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr uint32_t kMaxPageSize = 1000;
constexpr size_t kPageBytes = 1 << 20;

bool IsBuffer(const v1::ObjectRecord& object) { return object.role() == v1::ObjectRecord::BUFFER; }

size_t PageSize(const v1::PageRequest& request) {
  return request.page_size() == 0 ? kMaxPageSize : request.page_size();
}

// The keys of one page, and one more if there is one. A page's token is the key before it.
template <typename Table, typename Filter>
absl::StatusOr<std::vector<typename Table::key_type>> PageKeys(const Table& table,
                                                               const v1::PageRequest& request,
                                                               Filter wanted) {
  if (request.page_size() > kMaxPageSize) {
    return absl::InvalidArgumentError(
        absl::StrFormat("page_size is %d; the limit is %d", request.page_size(), kMaxPageSize));
  }
  typename Table::key_type after{};
  if constexpr (std::is_same_v<decltype(after), std::string>) {
    after = request.page_token();
  } else if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &after)) {
    return absl::InvalidArgumentError("page_token is not the next_page_token of this list");
  }
  std::vector<typename Table::key_type> keys;
  for (auto next = table.upper_bound(after);
       next != table.end() && keys.size() <= PageSize(request); ++next) {
    if (wanted(next->second)) keys.push_back(next->first);
  }
  return keys;
}

// Fills a Response from `keys`, which PageKeys gave. `report` describes the record with a key.
template <typename Response, typename Key, typename Info, typename Report>
absl::StatusOr<Response> FillPage(const std::vector<Key>& keys, const v1::PageRequest& request,
                                  Info* (Response::*add)(), Report report) {
  Response response;
  for (size_t index = 0, bytes = 0; index < keys.size(); ++index) {
    if (index == PageSize(request) || bytes > kPageBytes) {
      response.set_next_page_token(absl::StrCat(keys[index - 1]));
      break;
    }
    TB_ASSIGN_OR_RETURN(Info info, absl::StatusOr<Info>(report(keys[index])));
    bytes += info.ByteSizeLong();
    *(response.*add)() = std::move(info);
  }
  return response;
}

constexpr auto kEveryRecord = [](const auto& /*record*/) { return true; };

void AddUsage(google::protobuf::RepeatedPtrField<v1::Usage>& list, std::string of, uint64_t bytes,
              uint64_t budget) {
  if (bytes == 0) return;
  v1::Usage& usage = *list.Add();
  usage.set_of(std::move(of));
  usage.set_bytes(bytes);
  usage.set_budget_bytes(budget);
}

}  // namespace

absl::StatusOr<v1::ListBuffersResponse> Admin::ListBuffers(Transaction& transaction,
                                                           const v1::PageRequest& request) {
  const Ledger& ledger = transaction.ledger();
  TB_ASSIGN_OR_RETURN(const auto ids, PageKeys(ledger.tables().objects, request, IsBuffer));
  std::map<ObjectId, v1::BufferInfo> infos = ReportBuffers(ledger, ids, /*with_layouts=*/false);
  return FillPage(ids, request, &v1::ListBuffersResponse::add_buffers,
                  [&infos](ObjectId id) { return std::move(infos.at(id)); });
}

absl::StatusOr<v1::BufferInfo> Admin::GetBuffer(Transaction& transaction,
                                                const v1::GetBufferRequest& request) {
  const Ledger& ledger = transaction.ledger();
  const v1::ObjectRecord* object = Find(ledger.tables().objects, request.id());
  if (object == nullptr || !IsBuffer(*object)) {
    return absl::NotFoundError(absl::StrCat("there is no buffer ", request.id()));
  }
  return ReportBuffers(ledger, {request.id()}, /*with_layouts=*/true).at(request.id());
}

absl::StatusOr<v1::ListNamesResponse> Admin::ListNames(Transaction& transaction,
                                                       const v1::PageRequest& request) {
  const Ledger& ledger = transaction.ledger();
  const auto& table = ledger.tables().names;
  TB_ASSIGN_OR_RETURN(const auto names, PageKeys(table, request, kEveryRecord));
  return FillPage(names, request, &v1::ListNamesResponse::add_names,
                  [&](const std::string& name) { return ReportName(ledger, table.at(name)); });
}

absl::StatusOr<v1::ListClientsResponse> Admin::ListClients(Transaction& transaction,
                                                           const v1::PageRequest& request) {
  const Ledger& ledger = transaction.ledger();
  const auto& table = ledger.tables().clients;
  TB_ASSIGN_OR_RETURN(const auto ids, PageKeys(table, request, kEveryRecord));
  return FillPage(ids, request, &v1::ListClientsResponse::add_clients,
                  [&](ClientId id) { return ReportClient(ledger, table.at(id)); });
}

absl::StatusOr<v1::ListStreamsResponse> Admin::ListStreams(Transaction& transaction,
                                                           const v1::PageRequest& request) {
  const Ledger& ledger = transaction.ledger();
  streams_.Prune(ledger);
  const auto& table = ledger.tables().streams;
  TB_ASSIGN_OR_RETURN(const auto names, PageKeys(table, request, kEveryRecord));
  return FillPage(names, request, &v1::ListStreamsResponse::add_streams,
                  [&](const std::string& name) { return streams_.Report(ledger, table.at(name)); });
}

absl::StatusOr<v1::ListServicesResponse> Admin::ListServices(Transaction& transaction,
                                                             const v1::PageRequest& request) {
  const Ledger& ledger = transaction.ledger();
  TB_ASSIGN_OR_RETURN(const auto names,
                      PageKeys(ledger.records().members(), request, kEveryRecord));
  return FillPage(names, request, &v1::ListServicesResponse::add_services,
                  [&](const std::string& name) -> absl::StatusOr<v1::ServiceInfo> {
                    TB_ASSIGN_OR_RETURN(const ServiceReading reading,
                                        service_meter_.Read(ledger, name));
                    return ReportService(ledger, name, reading);
                  });
}

absl::StatusOr<v1::Stats> Admin::GetStats(Transaction& transaction,
                                          const v1::GetStatsRequest& /*request*/) {
  const Ledger& ledger = transaction.ledger();
  const Tables& tables = ledger.tables();
  v1::Stats stats;
  stats.set_buffers(ledger.records().buffer_count());
  stats.set_bytes(ledger.records().buffer_bytes());
  stats.set_clients(tables.clients.size());
  stats.set_streams(tables.streams.size());
  stats.set_services(ledger.records().members().size());
  stats.set_names(tables.names.size());
  stats.set_tickets(tables.tickets.size());
  stats.set_holds(tables.holds.size());
  stats.set_lingering_bytes(object_manager_.lingering_bytes());
  uint64_t absent_bytes = 0;
  for (const auto& [id, object] : transaction.ledger().tables().objects)
    absent_bytes += object_manager_.AbsentBytes(object);
  const Limits& limits = quota_.limits();
  const Quota::Accounts spent = quota_.spent();
  stats.set_charged_bytes(spent.total.bytes);
  stats.set_resident_bytes(spent.total.bytes - std::min(spent.total.bytes, absent_bytes));
  stats.set_budget_bytes(limits.bytes);
  for (const auto& [uid, user] : spent.by_user) {
    AddUsage(*stats.mutable_by_user(), absl::StrCat(uid), user.bytes,
             std::min(limits.Of(uid).bytes, limits.bytes));
  }
  for (const auto& [kind, memory] : spent.by_memory) {
    const uint64_t gpu_size = spent.gpu_sizes.contains(kind) ? spent.gpu_sizes.at(kind) : 0;
    AddUsage(*stats.mutable_by_memory(), kind, memory.bytes, limits.BytesOf(kind, gpu_size));
  }
  stats.set_release(wire::OwnVersions().release());
  stats.set_uptime_seconds(SecondsSince(started_));
  stats.set_survives_restart(transaction.durable());
  const absl::StatusOr<uint64_t>& huge_page = object_manager_.allocators().huge_pages().size();
  stats.set_huge_page_size(huge_page.value_or(0));
  stats.set_no_huge_pages(std::string(huge_page.status().message()));
  for (const auto& [call, count] : transaction.counters().calls) {
    v1::CallCount& added = *stats.add_calls();
    added.set_method(std::string(call.first));
    added.set_code(absl::StatusCodeToString(call.second));
    added.set_count(count);
  }
  stats.set_restarts(transaction.counters().restarts);
  return stats;
}

absl::StatusOr<v1::AdminUnbindResponse> Admin::Unbind(Transaction& transaction,
                                                      const v1::AdminUnbindRequest& request) {
  Ledger& ledger = transaction.ledger();
  v1::Process root;
  root.set_uid(0);
  TB_RETURN_IF_ERROR(ledger.Unbind(root, request.name()));
  Log(Priority::kInfo, "an operator unbound " + Quote(request.name()));
  return v1::AdminUnbindResponse();
}

absl::StatusOr<v1::RevokeTicketsResponse> Admin::RevokeTickets(
    Transaction& transaction, const v1::RevokeTicketsRequest& request) {
  Ledger& ledger = transaction.ledger();
  const bool by_uid = request.which_case() == v1::RevokeTicketsRequest::kUid;
  if (request.which_case() != v1::RevokeTicketsRequest::kBuffer && !by_uid && !request.all()) {
    return absl::InvalidArgumentError("say which tickets: give buffer, uid or all");
  }
  v1::RevokeTicketsResponse response;
  response.set_revoked(ledger.RevokeTickets([&](const v1::TicketRecord& ticket) {
    if (by_uid) return ticket.owner() == request.uid();
    const v1::ViewRecord& view = ledger.tables().views.at(ticket.view());
    return request.all() || absl::c_linear_search(view.buffers(), request.buffer());
  }));
  Log(Priority::kInfo, absl::StrCat("an operator revoked ", response.revoked(), " tickets"));
  return response;
}

}  // namespace tensorbroker::daemon
