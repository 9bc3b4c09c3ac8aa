#include "daemon/services/refusals.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "daemon/io/log.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMostHoldersNamed = 3;
// A search of a ledger with this many holds takes milliseconds, under the lock. So a pause follows,
// and a flood of refusals cannot stall the daemon.
constexpr size_t kManyHolds = 10'000;
constexpr absl::Duration kPauseAfterLongSearch = absl::Seconds(1);

// Adds up memory by holder. Each buffer and layout counts for the first holder that has it.
class Tally {
 public:
  Tally(const Tables& tables, const Shortage& shortage) : tables_(tables), shortage_(shortage) {}

  void Add(ViewId id, absl::FunctionRef<std::string()> holder) {
    if (!seen_.insert(id).second) return;
    const v1::ViewRecord& view = tables_.views.at(id);
    uint64_t bytes = IsShort(view.payer(), kLayoutMemory) ? LayoutCost(view.layout().size()) : 0;
    for (const ObjectId buffer : view.buffers()) {
      const v1::ObjectRecord& object = tables_.objects.at(buffer);
      // A discrete GPU's memory is never what the host is short of.
      if (shortage_.kind.empty() && object.backing().cuda().gpu_bytes() != 0) continue;
      if (seen_.insert(buffer).second && IsShort(object.payer(), object.memory())) {
        bytes += RoundToPages(object.size());
      }
    }
    if (bytes != 0) bytes_[holder()] += bytes;
  }

  // Those that have the most, largest first.
  std::vector<std::string> Largest() const {
    std::vector<std::pair<uint64_t, std::string>> ranked;
    ranked.reserve(bytes_.size());
    for (const auto& [holder, bytes] : bytes_) ranked.emplace_back(bytes, holder);
    std::ranges::sort(ranked, std::greater());
    ranked.resize(std::min(ranked.size(), kMostHoldersNamed));
    std::vector<std::string> parts;
    parts.reserve(ranked.size());
    for (const auto& [bytes, holder] : ranked) {
      parts.push_back(absl::StrCat(FormatBytes(bytes), " in ", holder));
    }
    return parts;
  }

 private:
  bool IsShort(uid_t payer, const std::string& kind) const {
    return shortage_.payer.value_or(payer) == payer &&
           (shortage_.kind.empty() || shortage_.kind == kind);
  }

  const Tables& tables_;
  const Shortage& shortage_;
  absl::flat_hash_set<uint64_t> seen_;
  std::map<std::string, uint64_t> bytes_;
};

// Names and streams that `client` may not read are known only by their owners.
std::vector<std::string> LargestHolders(const Ledger& ledger, ClientId client,
                                        const Shortage& shortage) {
  const Tables& tables = ledger.tables();
  Tally tally(tables, shortage);
  for (const auto& entry : tables.streams) {
    const v1::StreamRecord& stream = entry.second;
    const auto holder = [&] {
      if (!ledger.AccessTo(stream, client)) return absl::StrCat("streams of uid ", stream.owner());
      return "stream " + Quote(stream.name());
    };
    for (const v1::BlockRecord& block : BlocksOf(tables, stream)) {
      if (block.view() != 0) tally.Add(block.view(), holder);
    }
  }
  for (const auto& entry : tables.holds) {
    if (entry.second.caller().channel() == 0) continue;
    const auto holder = [&] {
      const uid_t uid = ledger.ProcessOf(entry.first.client).uid();
      return uid == ledger.ProcessOf(client).uid()
                 ? "calls to service " + Quote(ServiceOf(entry.second))
                 : absl::StrCat("calls of uid ", uid);
    };
    for (const v1::BlockRecord& block : BlocksOf(tables, entry.second.caller().channel()))
      tally.Add(block.view(), holder);
  }
  for (const auto& entry : tables.names) {
    const v1::NameRecord& name = entry.second;
    tally.Add(name.view(), [&] {
      return ledger.RightsOf(name).Of(ledger.ProcessOf(client))
                 ? "name " + Quote(name.name())
                 : absl::StrCat("names of uid ", name.owner());
    });
  }
  for (const auto& entry : tables.holds) {
    if (!entry.second.has_handle()) continue;
    tally.Add(entry.second.handle().view(),
              [&] { return "program " + Describe(ledger.ProcessOf(entry.first.client)); });
  }
  for (const auto& entry : tables.tickets) {
    tally.Add(entry.second.view(),
              [&] { return absl::StrCat("tickets of uid ", entry.second.owner()); });
  }
  return tally.Largest();
}

}  // namespace

absl::Status Refusals::Report(Transaction& transaction, ClientId client, std::string_view method,
                              const absl::Status& error) {
  const Ledger& ledger = transaction.ledger();
  if ((!absl::IsPermissionDenied(error) && !absl::IsResourceExhausted(error)) ||
      !ledger.tables().clients.contains(client)) {
    return error;
  }
  std::string message(error.message());
  if (const std::optional<Shortage> shortage = ShortageOf(error)) {
    message += WhoHasIt(ledger, client, *shortage);
  }
  transaction.AfterCommit([line = absl::StrFormat("refused %s to %s: %s", std::string(method),
                                                  Describe(ledger.ProcessOf(client)), message)] {
    Log(Priority::kWarning, line);
  });
  return {error.code(), message};
}

std::string Refusals::WhoHasIt(const Ledger& ledger, ClientId client, const Shortage& shortage) {
  if (!next_search_.passed()) return "; tbctl ls shows who has the memory";
  if (ledger.tables().holds.size() > kManyHolds)
    next_search_ = Deadline::After(kPauseAfterLongSearch);
  std::vector<std::string> parts = LargestHolders(ledger, client, shortage);
  if (const uint64_t lingering = object_manager_.lingering_bytes(); lingering != 0) {
    parts.push_back(FormatBytes(lingering) + " that is released but still mapped");
  }
  return parts.empty() ? "" : "; the largest holders have " + absl::StrJoin(parts, ", ");
}

}  // namespace tensorbroker::daemon
