#include "daemon/config/config.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "daemon/config/config_text.h"
#include "daemon/memory/allocators.h"
#include "proto/wire.h"
#include "shm/os/accounts.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/v1/layout.pb.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxConfigBytes = 1 << 20;
constexpr uint64_t kMaxMib = uint64_t{1} << 30;
// What the daemon needs for itself, besides its buffers.
constexpr uint64_t kOwnBytes = 32 << 20;
constexpr uint64_t kOwnDescriptors = 64;

// A field that is in MiB, in bytes.
template <typename Message>
absl::StatusOr<uint64_t> ReadMib(const Located<Message>& given, const char* field, uint64_t mib) {
  if (mib <= kMaxMib) return mib << 20;
  return given.Error(field, absl::StrFormat("is in MiB, and at most %d", kMaxMib));
}

// Its budget_mib in bytes, or `otherwise`.
template <typename Message>
absl::StatusOr<uint64_t> BudgetOf(const Located<Message>& given, uint64_t otherwise) {
  if (!given.message.has_budget_mib()) return otherwise;
  return ReadMib(given, "budget_mib", given.message.budget_mib());
}

absl::StatusOr<uint64_t> ReadKeepFree(const Located<v1::Config>& config, const Machine& machine) {
  if (!config.message.has_keep_free_mib()) {
    return std::clamp<uint64_t>(machine.memory_bytes / 16, 32 << 20, 512 << 20);
  }
  return ReadMib(config, "keep_free_mib", config.message.keep_free_mib());
}

absl::StatusOr<uint64_t> ReadBudget(const Located<v1::Config>& config, const Machine& machine) {
  // Past its cgroup's limit the kernel would kill the daemon, not fail the allocation.
  const uint64_t room = machine.cgroup_bytes - std::min(machine.cgroup_bytes, kOwnBytes);
  const uint64_t usual =
      std::min({machine.memory_bytes / 4 * 3, machine.cgroup_bytes / 4 * 3, room});
  TB_ASSIGN_OR_RETURN(const uint64_t bytes, BudgetOf(config, usual));
  if (bytes <= room) return bytes;
  return config.Error(
      "budget_mib",
      absl::StrFormat("must leave %s of the daemon's cgroup limit of %s; lower it, or "
                      "raise MemoryMax=",
                      FormatBytes(kOwnBytes), FormatBytes(machine.cgroup_bytes)));
}

absl::Status ReadMemoryBudget(const Located<v1::MemoryBudget>& budget, Limits& limits) {
  const std::string kind = Allocators::Canonical(budget.message.kind());
  if (const absl::Status known = Allocators::CheckKind(kind); !known.ok()) {
    return budget.Error("kind", absl::StrFormat("is wrong: %s", known.message()));
  }
  if (limits.bytes_by_memory.contains(kind)) return budget.Error("kind", "has a budget already");
  if (!budget.message.has_budget_mib()) return budget.Error("budget_mib", "is missing");
  TB_ASSIGN_OR_RETURN(const uint64_t bytes, BudgetOf(budget, 0));
  // A discrete GPU's memory is no part of the daemon's budget, and may be larger.
  limits.bytes_by_memory[kind] = GpuOfCudaKind(kind) ? bytes : std::min(bytes, limits.bytes);
  return absl::OkStatus();
}

// `text` is such as "mla" or "mla:0". Says whether it is.
bool ReadDevice(const std::string& text, PlacementRule& rule) {
  const size_t colon = text.find(':');
  v1::DeviceType type{};
  if (!v1::DeviceType_Parse("DEVICE_TYPE_" + absl::AsciiStrToUpper(text.substr(0, colon)), &type)) {
    return false;
  }
  rule.device_type = static_cast<DeviceType>(type);
  return colon == std::string::npos ||
         (absl::SimpleAtoi(text.substr(colon + 1), &rule.device_index.emplace()) &&
          *rule.device_index >= 0);
}

absl::StatusOr<PlacementRule> ReadPlacement(const Located<v1::PlacementRule>& given) {
  const v1::PlacementRule& message = given.message;
  PlacementRule rule{.memory_flags = message.memory_flags(),
                     .kinds = {message.memory().begin(), message.memory().end()}};
  if (message.has_target_flags()) rule.target_flags = message.target_flags();
  if (!message.device().empty() && !ReadDevice(message.device(), rule)) {
    return given.Error(
        "device",
        Quote(message.device()) + " is not cpu, gpu, npu, dsp, mla or cvu, with or without :INDEX");
  }
  if (rule.kinds.empty()) return given.Error("memory", "is missing");
  for (const std::string& kind : rule.kinds) {
    if (const absl::Status known = Allocators::CheckKind(kind); !known.ok()) {
      return given.Error("memory", absl::StrFormat("is wrong: %s", known.message()));
    }
  }
  return rule;
}

std::string DescribeRule(const PlacementRule& rule) {
  std::string text = "any device";
  if (rule.device_type) {
    text = Device{*rule.device_type, rule.device_index.value_or(0)}.ToString();
    if (!rule.device_index) text.resize(text.find(':'));
  }
  if (rule.target_flags) absl::StrAppendFormat(&text, ", target flags %#x", *rule.target_flags);
  if (rule.memory_flags != 0) absl::StrAppendFormat(&text, ", memory flags %#x", rule.memory_flags);
  return absl::StrFormat("placement for %s: %s\n", text, absl::StrJoin(rule.kinds, ", then "));
}

absl::StatusOr<UserLimits> ReadUserLimits(const Located<v1::UserLimits>& given, UserLimits limits) {
  TB_ASSIGN_OR_RETURN(limits.bytes, BudgetOf(given, limits.bytes));
  if (given.message.has_buffers()) limits.buffers = given.message.buffers();
  if (given.message.has_clients()) limits.clients = given.message.clients();
  if (given.message.has_tickets()) limits.tickets = given.message.tickets();
  if (given.message.has_names()) limits.names = given.message.names();
  return limits;
}

absl::Status ReadException(const Located<v1::UserException>& user, Limits& limits) {
  const std::string& name = user.message.name();
  const std::optional<uid_t> uid = FindUser(name);
  if (!uid) return user.Error("name", Quote(name) + " is no user of this machine");
  if (limits.users.contains(*uid)) return user.Error("name", Quote(name) + " has limits already");
  TB_ASSIGN_OR_RETURN(
      limits.users[*uid],
      ReadUserLimits(user.Enter(user.message.limits(), "limits"), limits.each_user));
  return absl::OkStatus();
}

absl::Status ReadAccessList(const Located<v1::AccessRule>& rule, const char* field,
                            const google::protobuf::RepeatedPtrField<std::string>& entries,
                            AccessRules::Lists& lists) {
  if (entries.empty() && !rule.Has(field)) return absl::OkStatus();
  const std::string& prefix = rule.message.prefix();
  if (lists.contains(prefix)) return rule.Error(field, "are given twice for " + Quote(prefix));
  AccessList& list = lists[prefix] = {.prefix = prefix};
  for (const std::string& entry : entries) {
    if (entry == "*") {
      if (entries.size() > 1) return rule.Error(field, "has \"*\" and more; give one or the other");
      list.everyone = true;
      continue;
    }
    const absl::StatusOr<Account> account = FindAccount(entry);
    if (!account.ok())
      return rule.Error(field, absl::StrCat("is wrong: ", account.status().message()));
    account->is_group ? list.principals.add_groups(account->id)
                      : list.principals.add_users(account->id);
  }
  return absl::OkStatus();
}

absl::Status ReadAccessRule(const Located<v1::AccessRule>& rule, AccessRules& rules) {
  const v1::AccessRule& message = rule.message;
  const std::string& prefix = message.prefix();
  if (!message.has_prefix()) return rule.Error("prefix", "is missing; \"\" is that of every name");
  if (const absl::Status valid = wire::CheckName(prefix); !prefix.empty() && !valid.ok()) {
    return rule.Error("prefix", absl::StrCat("is wrong: ", valid.message()));
  }
  // Each of these slips would leave the names that were meant with no rule.
  if (prefix.ends_with('*')) return rule.Error("prefix", "is no pattern; leave out the *");
  if (prefix.find(',') != std::string::npos) {
    return rule.Error("prefix", "has a comma; give each prefix a rule of its own");
  }
  if (prefix.starts_with(' ') || prefix.ends_with(' ')) {
    return rule.Error("prefix", Quote(prefix) + " starts or ends with a space");
  }
  if (WithPlainSpaces(prefix) != prefix || Printable(prefix) != prefix) {
    return rule.Error("prefix",
                      Quote(prefix) + " has a character that cannot be seen; type it again");
  }
  if (!rule.Has("writers") && !rule.Has("readers")) {
    return rule.Error("writers", "and readers are both missing; [] means nobody but root");
  }
  TB_RETURN_IF_ERROR(ReadAccessList(rule, "writers", message.writers(), rules.writers));
  return ReadAccessList(rule, "readers", message.readers(), rules.readers);
}

std::string DescribeLists(const char* role, const AccessRules::Lists& lists) {
  std::string text;
  for (const auto& [prefix, list] : lists) {
    std::vector<std::string> who;
    if (list.everyone) who.emplace_back("anyone");
    for (const uid_t uid : list.principals.users()) who.push_back(absl::StrCat("uid ", uid));
    for (const gid_t gid : list.principals.groups()) who.push_back(absl::StrCat("gid ", gid));
    if (who.empty()) who.emplace_back("nobody but root");
    absl::StrAppendFormat(&text, "%s of %s: %s\n", role, Quote(prefix), absl::StrJoin(who, ", "));
  }
  return text;
}

absl::StatusOr<Settings> ReadSettings(const Located<v1::Config>& config, const Machine& machine) {
  const v1::Config& message = config.message;
  Settings settings;
  Limits& limits = settings.limits;
  limits.descriptors = machine.open_files - std::min(machine.open_files / 2, kOwnDescriptors);
  TB_ASSIGN_OR_RETURN(limits.bytes, ReadBudget(config, machine));
  TB_ASSIGN_OR_RETURN(limits.keep_free_bytes, ReadKeepFree(config, machine));
  for (int index = 0; index < message.memory_size(); ++index) {
    TB_RETURN_IF_ERROR(
        ReadMemoryBudget(config.Enter(message.memory(index), "memory", index), limits));
  }
  TB_ASSIGN_OR_RETURN(limits.each_user,
                      ReadUserLimits(config.Enter(message.each_user(), "each_user"), {}));
  for (int index = 0; index < message.user_size(); ++index) {
    TB_RETURN_IF_ERROR(ReadException(config.Enter(message.user(index), "user", index), limits));
  }
  for (int index = 0; index < message.placement_size(); ++index) {
    TB_ASSIGN_OR_RETURN(PlacementRule rule,
                        ReadPlacement(config.Enter(message.placement(index), "placement", index)));
    settings.placement.push_back(std::move(rule));
  }
  for (int index = 0; index < message.access_size(); ++index) {
    TB_RETURN_IF_ERROR(
        ReadAccessRule(config.Enter(message.access(index), "access", index), settings.access));
  }
  if (message.has_huge_pages()) settings.huge_pages = message.huge_pages();
  if (const std::string& name = message.admin_group(); !name.empty()) {
    settings.admin_group = FindGroup(name.substr(name.starts_with('@') ? 1 : 0));
    if (!settings.admin_group) {
      return config.Error("admin_group", Quote(name) + " is no group of this machine");
    }
  }
  return settings;
}

absl::StatusOr<Settings> ParseText(std::string_view text, const Machine& machine) {
  v1::Config config;
  FieldLocations locations;
  TB_RETURN_IF_ERROR(ParseConfigText(text, config, locations));
  return ReadSettings({config, &locations}, machine);
}

}  // namespace

absl::StatusOr<Settings> ParseConfig(std::string_view text, const std::string& path,
                                     const Machine& machine) {
  absl::StatusOr<Settings> settings = ParseText(text, machine);
  if (settings.ok()) return settings;
  return absl::InvalidArgumentError(absl::StrFormat("%s:%s", path, settings.status().message()));
}

absl::StatusOr<Settings> LoadConfig(const std::string& path, const Machine& machine) {
  if (path.empty()) return ParseConfig("", path, machine);
  const std::string what = "reading " + Quote(path);
  std::string text(kMaxConfigBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.is_open() || file.bad()) return SystemError(what);
  text.resize(file.gcount());
  if (text.size() > kMaxConfigBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: a config may have %s", what, FormatBytes(kMaxConfigBytes)));
  }
  return ParseConfig(text, path, machine);
}

std::string Describe(const Settings& settings) {
  const Limits& limits = settings.limits;
  std::string text = absl::StrFormat("budget: %s\n", FormatBytes(limits.bytes));
  for (const auto& [kind, bytes] : limits.bytes_by_memory) {
    absl::StrAppendFormat(&text, "budget for %s: %s\n", Quote(kind), FormatBytes(bytes));
  }
  absl::StrAppendFormat(&text, "kept free on the machine: %s\n",
                        FormatBytes(limits.keep_free_bytes));
  const auto describe_user = [&](const std::string& who, const UserLimits& user) {
    absl::StrAppendFormat(&text, "%s: %s, %d buffers, %d clients, %d tickets, %d names\n", who,
                          FormatBytes(std::min(user.bytes, limits.bytes)), user.buffers,
                          user.clients, user.tickets, user.names);
  };
  describe_user("each user", limits.each_user);
  for (const auto& [uid, user] : limits.users) describe_user(absl::StrFormat("uid %d", uid), user);
  for (const PlacementRule& rule : settings.placement) text += DescribeRule(rule);
  text += DescribeLists("writers", settings.access.writers);
  text += DescribeLists("readers", settings.access.readers);
  if (!settings.huge_pages) text += "huge pages: off\n";
  if (settings.admin_group)
    absl::StrAppendFormat(&text, "admin group: %d\n", *settings.admin_group);
  return text;
}

}  // namespace tensorbroker::daemon
