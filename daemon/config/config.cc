#include "daemon/config.h"

#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "daemon/memory/allocators.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/text_format.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/v1/config.pb.h"
#include "tensorbroker/v1/layout.pb.h"

namespace tensorbroker::daemon {
namespace {

namespace pb = google::protobuf;

constexpr size_t kMaxConfigBytes = 1 << 20;
constexpr uint64_t kMaxMib = uint64_t{1} << 30;
// What the daemon needs for itself, besides its buffers.
constexpr uint64_t kOwnBytes = 32 << 20;
constexpr uint64_t kOwnDescriptors = 64;

// Keeps the parser's first complaint.
class FirstError final : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int /*column*/, absl::string_view message) override {
#else
  void AddError(int line, int /*column*/, const std::string& message) override {
#endif
    if (text.empty()) text = absl::StrFormat("%d: %s", line + 1, message);
  }
  std::string text;
};

// A message of the config, and where its fields are in the file.
template <typename Message>
struct Located {
  absl::Status Error(const char* field, std::string_view problem) const {
    const int line = tree->GetLocation(Field(field), Field(field)->is_repeated() ? 0 : -1).line;
    return absl::InvalidArgumentError(absl::StrFormat("%d: %s %s", (line < 0 ? own_line : line) + 1,
                                                      field, std::string(problem)));
  }

  // `index` is -1 for a field that is not repeated.
  template <typename Child>
  Located<Child> Enter(const Child& child, const char* field, int index = -1) const {
    static const pb::TextFormat::ParseInfoTree kAbsent;
    const auto* nested = tree->GetTreeForNested(Field(field), index);
    return {child, nested == nullptr ? &kAbsent : nested,
            tree->GetLocation(Field(field), index).line};
  }

  // Its budget_mib in bytes, or `otherwise`.
  absl::StatusOr<uint64_t> Budget(uint64_t otherwise) const {
    if (!message.has_budget_mib()) return otherwise;
    if (message.budget_mib() <= kMaxMib) return message.budget_mib() << 20;
    return Error("budget_mib", absl::StrFormat("is in MiB, and at most %d", kMaxMib));
  }

  static const pb::FieldDescriptor* Field(const char* name) {
    return Message::descriptor()->FindFieldByName(name);
  }

  const Message& message;
  const pb::TextFormat::ParseInfoTree* tree;
  int own_line = 0;
};

absl::StatusOr<uint64_t> ReadBudget(const Located<v1::Config>& config, const Machine& machine) {
  // Past its cgroup's limit the kernel would kill the daemon, not fail the allocation.
  const uint64_t room = machine.cgroup_bytes - std::min(machine.cgroup_bytes, kOwnBytes);
  const uint64_t usual = std::min({machine.memory_bytes / 2, machine.cgroup_bytes / 4 * 3, room});
  TB_ASSIGN_OR_RETURN(const uint64_t bytes, config.Budget(usual));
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
  TB_ASSIGN_OR_RETURN(const uint64_t bytes, budget.Budget(0));
  limits.bytes_by_memory[kind] = std::min(bytes, limits.bytes);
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
  TB_ASSIGN_OR_RETURN(limits.bytes, given.Budget(limits.bytes));
  if (given.message.has_buffers()) limits.buffers = given.message.buffers();
  if (given.message.has_clients()) limits.clients = given.message.clients();
  if (given.message.has_tickets()) limits.tickets = given.message.tickets();
  if (given.message.has_names()) limits.names = given.message.names();
  return limits;
}

// A user or a group, by number or by name.
template <typename Entry>
std::optional<uint32_t> IdOf(const std::string& name, Entry* (*lookup)(const char*),
                             uint32_t Entry::* id) {
  if (uint32_t number = 0; absl::SimpleAtoi(name, &number)) return number;
  const Entry* entry = lookup(name.c_str());
  return entry == nullptr ? std::nullopt : std::optional(entry->*id);
}

absl::Status ReadException(const Located<v1::UserException>& user, Limits& limits) {
  const std::string& name = user.message.name();
  const std::optional<uid_t> uid = IdOf(name, getpwnam, &passwd::pw_uid);
  if (!uid) return user.Error("name", Quote(name) + " is no user of this machine");
  if (limits.users.contains(*uid)) return user.Error("name", Quote(name) + " has limits already");
  TB_ASSIGN_OR_RETURN(
      limits.users[*uid],
      ReadUserLimits(user.Enter(user.message.limits(), "limits"), limits.each_user));
  return absl::OkStatus();
}

absl::StatusOr<Settings> ReadSettings(const Located<v1::Config>& config, const Machine& machine) {
  const v1::Config& message = config.message;
  Settings settings;
  Limits& limits = settings.limits;
  limits.descriptors = machine.open_files - std::min(machine.open_files / 2, kOwnDescriptors);
  TB_ASSIGN_OR_RETURN(limits.bytes, ReadBudget(config, machine));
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
  if (message.has_huge_pages()) settings.huge_pages = message.huge_pages();
  if (const std::string& name = message.admin_group(); !name.empty()) {
    settings.admin_group = IdOf(name, getgrnam, &group::gr_gid);
    if (!settings.admin_group) {
      return config.Error("admin_group", Quote(name) + " is no group of this machine");
    }
  }
  return settings;
}

// The format reads 0512 as 330, which nobody who writes it means.
absl::Status RefuseOctal(std::string_view text) {
  pb::io::ArrayInputStream input(text.data(), static_cast<int>(text.size()));
  FirstError ignored;
  pb::io::Tokenizer tokens(&input, &ignored);
  tokens.set_comment_style(pb::io::Tokenizer::SH_COMMENT_STYLE);
  while (tokens.Next()) {
    const pb::io::Tokenizer::Token& token = tokens.current();
    if (token.type == pb::io::Tokenizer::TYPE_INTEGER && token.text.size() > 1 &&
        token.text[0] == '0' && absl::ascii_isdigit(token.text[1])) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%d: %s would be read as octal; leave out the leading 0", token.line + 1, token.text));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Settings> ParseText(std::string_view text, const Machine& machine) {
  if (text.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError("1: this is UTF-16 or not text; save it as UTF-8");
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  // The parser ends a comment only at LF, so a file with bare CRs would be all comment.
  const std::string lines = absl::StrReplaceAll(std::string(text), {{"\r\n", "\n"}, {"\r", "\n"}});
  TB_RETURN_IF_ERROR(RefuseOctal(lines));
  FirstError error;
  pb::TextFormat::ParseInfoTree tree;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&tree);
  v1::Config config;
  if (!parser.ParseFromString(lines, &config)) {
    return absl::InvalidArgumentError(error.text);
  }
  return ReadSettings({config, &tree}, machine);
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
  const auto describe_user = [&](const std::string& who, const UserLimits& user) {
    absl::StrAppendFormat(&text, "%s: %s, %d buffers, %d clients, %d tickets, %d names\n", who,
                          FormatBytes(std::min(user.bytes, limits.bytes)), user.buffers,
                          user.clients, user.tickets, user.names);
  };
  describe_user("each user", limits.each_user);
  for (const auto& [uid, user] : limits.users) describe_user(absl::StrFormat("uid %d", uid), user);
  for (const PlacementRule& rule : settings.placement) text += DescribeRule(rule);
  if (!settings.huge_pages) text += "huge pages: off\n";
  if (settings.admin_group)
    absl::StrAppendFormat(&text, "admin group: %d\n", *settings.admin_group);
  return text;
}

}  // namespace tensorbroker::daemon
