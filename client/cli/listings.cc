// ls, streams, services, clients, stats and top. The daemon escapes descriptions and processes'
// names itself.

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/admin_client.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/slowest_stage.h"
#include "client/cli/stop_signal.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

constexpr int kMostHoldersInARow = 8;

std::string AgeText(double seconds) {
  return absl::FormatDuration(absl::Trunc(absl::Seconds(seconds), absl::Seconds(1)));
}

// For a table that follows another, and is left out if it has only its heading.
std::string TableBelow(const Table& table) {
  return table.size() > 1 ? "\n\n" + FormatTable(table) : "";
}

std::string PagesText(uint64_t huge_page_bytes, uint64_t bytes) {
  if (huge_page_bytes == 0) return "small";
  return huge_page_bytes == bytes ? "huge" : "mixed";
}

std::string HoldersText(const v1::BufferInfo& buffer) {
  std::vector<std::string> parts;
  for (const v1::Holder& holder : buffer.holders()) {
    if (parts.size() == kMostHoldersInARow) break;
    const std::string kind = EnumText(v1::Holder::Kind_Name(holder.kind()));
    parts.push_back(holder.kind() == v1::Holder::CLIENT ? ProcessText(holder.process())
                    : holder.name().empty()             ? kind
                                                        : kind + " " + Quote(holder.name()));
    if (holder.kind() == v1::Holder::SERVICE)
      parts.back() += " for " + ProcessText(holder.process());
  }
  if (buffer.refcount() > parts.size()) {
    parts.push_back(absl::StrCat(buffer.refcount() - parts.size(), " more"));
  }
  return absl::StrJoin(parts, ", ");
}

std::string BuffersText(const v1::ListBuffersResponse& list) {
  Table table = {{"ID", "SIZE", "MEMORY", "PAGES", "TENSORS", "UID", "AGE", "REFS", "HOLDERS"}};
  std::map<std::string, std::pair<size_t, int>> pools;  // A pool's like buffers share one row.
  for (const v1::BufferInfo& buffer : list.buffers()) {
    const std::string size = FormatBytes(buffer.size());
    const std::string pages = PagesText(buffer.huge_page_bytes(), buffer.size());
    const std::string holders = HoldersText(buffer);
    if (buffer.holders_size() == 1 && (buffer.holders(0).kind() == v1::Holder::STREAM ||
                                       buffer.holders(0).kind() == v1::Holder::SERVICE)) {
      auto& [row, count] =
          pools.try_emplace(absl::StrCat(size, pages, holders), table.size(), 0).first->second;
      if (++count > 1) {
        table[row][1] = absl::StrCat(count, " x ", size);
        continue;
      }
    }
    table.push_back({absl::StrCat(buffer.id()), size, Escape(buffer.memory()), pages,
                     buffer.description(), absl::StrCat(buffer.uid()),
                     AgeText(buffer.age_seconds()), absl::StrCat(buffer.refcount()), holders});
  }
  return FormatTable(table);
}

std::string NamesText(const v1::ListNamesResponse& list) {
  Table table = {{"NAME", "GENERATION", "SIZE", "MEMORY", "PAGES", "TENSORS", "UID", "AGE"}};
  for (const v1::NameInfo& name : list.names()) {
    table.push_back({Escape(name.name()), absl::StrCat(name.generation()),
                     FormatBytes(name.bytes()), Escape(name.memory()),
                     PagesText(name.huge_page_bytes(), name.bytes()), name.description(),
                     absl::StrCat(name.owner()), AgeText(name.age_seconds())});
  }
  return FormatTable(table);
}

std::vector<std::string> SubscriberRow(const std::string& stream, const v1::SubscriberInfo& info) {
  return {ProcessText(info.process()),
          stream,
          info.admitted() ? EnumText(v1::Delivery_Name(info.delivery())) : "joining",
          absl::StrFormat("%.1f", info.frames_per_second()),
          absl::StrCat(info.delivered()),
          absl::StrCat(info.dropped()),
          absl::StrCat(info.pending()),
          absl::StrCat(info.held_size(), "/", info.max_held()),
          absl::StrJoin(info.held(), ",")};
}

// Only for a stream that keeps memory which it would otherwise have freed.
void AddRetiredRow(const std::string& name, const v1::StreamInfo& stream, Table& table) {
  std::set<std::string> keepers;
  for (const v1::FrameInfo& frame : stream.frames()) {
    if (!frame.retired()) continue;
    if (frame.in_window()) keepers.emplace("the window");
    for (const v1::Process& holder : frame.holders()) keepers.insert(ProcessText(holder));
  }
  if (!keepers.empty())
    table.push_back({name, FormatBytes(stream.retired_bytes()), absl::StrJoin(keepers, ", ")});
}

std::string StreamsText(const v1::ListStreamsResponse& list) {
  Table streams = {{"STREAM", "STATE", "PUBLISHER", "TENSORS", "FPS", "PUBLISHED", "DEPTH", "SLOTS",
                    "RESERVED", "RESIDENT", "PAGES"}};
  Table subscribers = {{"SUBSCRIBER", "STREAM", "DELIVERY", "FPS", "DELIVERED", "DROPPED",
                        "PENDING", "HELD", "FRAMES"}};
  Table retired = {{"OLD MEMORY OF", "SIZE", "KEPT BY"}};
  for (const v1::StreamInfo& stream : list.streams()) {
    const std::string name = Escape(stream.name());
    AddRetiredRow(name, stream, retired);
    streams.push_back({name, EnumText(v1::StreamInfo::State_Name(stream.state())),
                       stream.has_publisher() ? ProcessText(stream.publisher()) : "-",
                       stream.description(), absl::StrFormat("%.1f", stream.frames_per_second()),
                       absl::StrCat(stream.published()), absl::StrCat(stream.geometry().depth()),
                       absl::StrCat(stream.slots()), FormatBytes(stream.bytes()),
                       FormatBytes(stream.resident_bytes()),
                       PagesText(stream.huge_page_bytes(), stream.resident_bytes())});
    for (const auto& info : stream.subscribers()) subscribers.push_back(SubscriberRow(name, info));
  }
  return FormatTable(streams) + TableBelow(subscribers) + TableBelow(retired);
}

// To three digits, as "1.05ms". 0 stands for none.
std::string LatencyText(double seconds) {
  if (seconds <= 0) return "-";
  if (seconds < 999.5e-6) return absl::StrFormat("%.3gus", seconds * 1e6);
  return seconds < 0.9995 ? absl::StrFormat("%.3gms", seconds * 1e3)
                          : absl::StrFormat("%.2fs", seconds);
}

// As "3", or "3 (1 denied)".
std::string CallersText(const v1::ServiceInfo& info) {
  return info.denied_callers() == 0
             ? absl::StrCat(info.callers())
             : absl::StrFormat("%d (%d denied)", info.callers(), info.denied_callers());
}

void AddErrorRows(const v1::ServiceInfo& info, Table& table) {
  for (const auto& [code, count] :
       std::map<std::string, uint64_t>(info.outcomes().begin(), info.outcomes().end())) {
    if (code != "OK") table.push_back({Escape(info.name()), code, absl::StrCat(count)});
  }
}

std::string ServicesText(const v1::ListServicesResponse& list) {
  Table services = {{"SERVICE", "WORKERS", "CALLERS", "WAITING", "IN PROGRESS", "CALLS/S",
                     "ERRORS/S", "MEAN", "P99", "CALLS", "ERRORS", "UID"}};
  Table workers = {{"WORKER", "SERVICE", "STATE", "IN PROGRESS", "AGE"}};
  Table errors = {{"CALLS OF", "ENDED WITH", "COUNT"}};
  for (const v1::ServiceInfo& info : list.services()) {
    const std::string name = Escape(info.name());
    services.push_back({name, absl::StrCat(info.serving_workers()), CallersText(info),
                        absl::StrCat(info.waiting()), absl::StrCat(info.in_progress()),
                        absl::StrFormat("%.1f", info.calls_per_second()),
                        absl::StrFormat("%.1f", info.errors_per_second()),
                        LatencyText(info.latency_mean_seconds()),
                        LatencyText(info.latency_p99_seconds()), absl::StrCat(info.calls()),
                        absl::StrCat(info.errors()),
                        info.id() != 0 ? absl::StrCat(info.owner()) : "-"});
    for (const v1::WorkerInfo& worker : info.workers()) {
      workers.push_back({ProcessText(worker.process()), name,
                         worker.serving() ? "serving" : "closing",
                         absl::StrCat(worker.in_progress()), AgeText(worker.age_seconds())});
    }
    AddErrorRows(info, errors);
  }
  return FormatTable(services) + TableBelow(workers) + TableBelow(errors);
}

std::string ClientsText(const v1::ListClientsResponse& list) {
  Table table = {{"ID", "PROCESS", "UID", "HOLDS", "SIZE", "AGE", "UNIT"}};
  for (const v1::ClientInfo& client : list.clients()) {
    const v1::Process& process = client.process();
    table.push_back({absl::StrCat(client.id()), ProcessText(process), absl::StrCat(process.uid()),
                     absl::StrCat(client.holds()), FormatBytes(client.bytes()),
                     AgeText(client.age_seconds()), Escape(process.unit())});
  }
  return FormatTable(table);
}

std::string StatsText(const v1::Stats& stats) {
  const auto share = [](uint64_t used, uint64_t budget) {
    return FormatBytes(used) + " of " + FormatBytes(budget);
  };
  Table table = {{"buffers", absl::StrCat(stats.buffers())},
                 {"bytes", absl::StrCat(stats.bytes(), " (", FormatBytes(stats.bytes()), ")")},
                 {"clients", absl::StrCat(stats.clients())},
                 {"streams", absl::StrCat(stats.streams())},
                 {"services", absl::StrCat(stats.services())},
                 {"names", absl::StrCat(stats.names())},
                 {"tickets", absl::StrCat(stats.tickets())},
                 {"holds", absl::StrCat(stats.holds())},
                 {"lingering", FormatBytes(stats.lingering_bytes())},
                 {"resident", FormatBytes(stats.resident_bytes())},
                 {"charged", share(stats.charged_bytes(), stats.budget_bytes())}};
  for (const v1::Usage& usage : stats.by_user()) {
    table.push_back({"  uid " + Escape(usage.of()), share(usage.bytes(), usage.budget_bytes())});
  }
  for (const v1::Usage& usage : stats.by_memory()) {
    table.push_back({"  " + Escape(usage.of()), share(usage.bytes(), usage.budget_bytes())});
  }
  table.push_back({"release", Escape(stats.release())});
  table.push_back({"uptime", AgeText(stats.uptime_seconds())});
  table.push_back({"survives restart", stats.survives_restart() ? "yes" : "no"});
  return FormatTable(table);
}

template <typename Message>
absl::Status PrintListing(const Context& context,
                          absl::StatusOr<Message> (AdminClient::*fetch)() const,
                          std::string (*as_text)(const Message&)) {
  const AdminClient admin(context.runtime_dir, context.timeout);
  TB_ASSIGN_OR_RETURN(const Message message, (admin.*fetch)());
  PrintLine(context.json ? ToJson(message) : as_text(message));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Overview(const Context& context) {
  const AdminClient admin(context.runtime_dir, context.timeout);
  TB_ASSIGN_OR_RETURN(const v1::Stats stats, admin.GetStats());
  TB_ASSIGN_OR_RETURN(const v1::ListStreamsResponse streams, admin.ListStreams());
  TB_ASSIGN_OR_RETURN(const v1::ListServicesResponse services, admin.ListServices());
  TB_ASSIGN_OR_RETURN(v1::ListClientsResponse clients, admin.ListClients());
  if (context.json) {
    return absl::StrFormat(R"({"stats":%s,"streams":%s,"services":%s,"clients":%s})", ToJson(stats),
                           ToJson(streams), ToJson(services), ToJson(clients));
  }
  std::sort(clients.mutable_clients()->begin(), clients.mutable_clients()->end(),
            [](const auto& a, const auto& b) {
              return std::pair(b.bytes(), a.id()) < std::pair(a.bytes(), b.id());
            });
  return absl::StrFormat(
      "%d buffers, %s of %s, %d names, %d tickets, up %s\n%s\n\n%s%s\n\n%s\n", stats.buffers(),
      FormatBytes(stats.charged_bytes()), FormatBytes(stats.budget_bytes()), stats.names(),
      stats.tickets(), AgeText(stats.uptime_seconds()), SlowestStageText(streams),
      StreamsText(streams), services.services().empty() ? "" : "\n\n" + ServicesText(services),
      ClientsText(clients));
}

// On a terminal, `text` replaces the last view, cut to the window's height.
std::string ForScreen(const std::string& text) {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row < 2) return text;
  std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  lines.resize(std::min<size_t>(lines.size(), window.ws_row - 1));
  return "\033[H\033[2J" + absl::StrJoin(lines, "\n");
}

}  // namespace

absl::Status Top(const Context& context, const TopFlags& flags) {
  if (flags.interval < absl::Milliseconds(100)) {
    return absl::InvalidArgumentError("--interval must be at least 0.1 seconds");
  }
  CatchStopSignals();
  for (uint64_t shown = 0;
       shown == 0 || (shown < flags.count && SleepUnlessStopped(flags.interval));) {
    const absl::StatusOr<std::string> view = Overview(context);
    if (!view.ok() && shown == 0) return view.status();
    if (!view.ok()) {
      Notice(view.status().ToString());  // It rides out a restart.
      continue;
    }
    PrintLine(context.json ? *view : ForScreen(*view));
    ++shown;
  }
  return absl::OkStatus();
}

absl::Status Ls(const Context& context, const LsFlags& flags) {
  return flags.names ? PrintListing(context, &AdminClient::ListNames, NamesText)
                     : PrintListing(context, &AdminClient::ListBuffers, BuffersText);
}

absl::Status Streams(const Context& context, const NoFlags& /*flags*/) {
  return PrintListing(context, &AdminClient::ListStreams, StreamsText);
}

absl::Status Services(const Context& context, const NoFlags& /*flags*/) {
  return PrintListing(context, &AdminClient::ListServices, ServicesText);
}

absl::Status Clients(const Context& context, const NoFlags& /*flags*/) {
  return PrintListing(context, &AdminClient::ListClients, ClientsText);
}

absl::Status Stats(const Context& context, const NoFlags& /*flags*/) {
  return PrintListing(context, &AdminClient::GetStats, StatsText);
}

}  // namespace tensorbroker::cli
