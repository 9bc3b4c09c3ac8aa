#include "daemon/ledger/rights.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr int kMaxPrincipals = 64;

bool Includes(const v1::Principals& principals, const v1::Process& process) {
  return absl::c_linear_search(principals.users(), process.uid()) ||
         absl::c_any_of(principals.groups(), [&process](gid_t group) {
           return group == process.gid() || absl::c_linear_search(process.groups(), group);
         });
}

bool Includes(const AccessList& list, const v1::Process& process) {
  return list.everyone || process.uid() == 0 || Includes(list.principals, process);
}

absl::Status DeniedByRule(const v1::Process& process, std::string_view action,
                          const std::string& name, const AccessList& list, const char* role) {
  return absl::PermissionDeniedError(absl::StrFormat(
      "uid %d may not %s %s; the daemon's config can list the user or one of its groups among the "
      "%s of its access rule for %s",
      process.uid(), std::string(action), Quote(name), role, Quote(list.prefix)));
}

bool SamePrincipals(const v1::Principals& a, const v1::Principals& b) {
  return absl::c_is_permutation(a.users(), b.users()) &&
         absl::c_is_permutation(a.groups(), b.groups());
}

}  // namespace

bool SamePermissions(const v1::Permissions& a, const v1::Permissions& b) {
  return SamePrincipals(a.readers(), b.readers()) && SamePrincipals(a.writers(), b.writers());
}

bool Rights::IsOwnedBy(const v1::Process& process) const {
  if (rule_.writers != nullptr) return Includes(*rule_.writers, process);
  return process.uid() == 0 || process.uid() == owner_;
}

std::optional<v1::Access> Rights::Of(const v1::Process& process) const {
  if (IsOwnedBy(process)) return v1::ACCESS_READ_WRITE;
  // A writer can read too, so the owner cannot make one of a user whom the rule keeps from reading.
  if (rule_.readers != nullptr && !Includes(*rule_.readers, process)) return std::nullopt;
  const bool listed_writer = Includes(permissions_.writers(), process);
  if (listed_writer && rule_.writers == nullptr) return v1::ACCESS_READ_WRITE;
  if (rule_.readers != nullptr || listed_writer || Includes(permissions_.readers(), process)) {
    return v1::ACCESS_READ;
  }
  return std::nullopt;
}

absl::Status Rights::Require(const v1::Process& process, v1::Access access,
                             std::string_view action) const {
  const std::optional<v1::Access> most = Of(process);
  if (most && *most >= access) return absl::OkStatus();
  if (access == v1::ACCESS_READ_WRITE && rule_.writers != nullptr) {
    return DeniedByRule(process, action, name_, *rule_.writers, "writers");
  }
  if (!most && rule_.readers != nullptr &&
      (access == v1::ACCESS_READ || Includes(permissions_.writers(), process))) {
    return DeniedByRule(process, action, name_, *rule_.readers, "readers");
  }
  return absl::PermissionDeniedError(absl::StrFormat(
      "uid %d may not %s %s, which belongs to uid %d; its owner can list the user or one of its "
      "groups among the %s",
      process.uid(), std::string(action), Quote(name_), owner_,
      access == v1::ACCESS_READ ? "readers" : "writers"));
}

absl::StatusOr<v1::Permissions> Rights::Updated(const v1::Process& process,
                                                const v1::Permissions& wanted) const {
  if (SamePermissions(wanted, {}) || SamePermissions(wanted, permissions_)) return permissions_;
  if (IsOwnedBy(process)) return wanted;
  return absl::PermissionDeniedError(
      absl::StrFormat("only uid %d may change the permissions of %s; give none to keep them",
                      owner_, Quote(name_)));
}

v1::Permissions Rights::Joined(const v1::Process& process, const v1::Permissions& wanted) const {
  if (IsOwnedBy(process) && !SamePermissions(wanted, {})) return wanted;
  const auto add = [](const auto& ids, auto& to) {
    for (const uint32_t id : ids) {
      if (!absl::c_linear_search(to, id)) to.Add(id);
    }
  };
  v1::Permissions joined = permissions_;
  add(wanted.readers().users(), *joined.mutable_readers()->mutable_users());
  add(wanted.readers().groups(), *joined.mutable_readers()->mutable_groups());
  add(wanted.writers().users(), *joined.mutable_writers()->mutable_users());
  add(wanted.writers().groups(), *joined.mutable_writers()->mutable_groups());
  return joined;
}

absl::StatusOr<v1::Permissions> Rights::Replaced(const v1::Process& process,
                                                 const v1::Permissions& wanted) const {
  if (IsOwnedBy(process)) return wanted;
  v1::Permissions replaced = permissions_;
  *replaced.mutable_readers() = wanted.readers();
  if (SamePrincipals(wanted.writers(), {}) || SamePermissions(wanted, replaced)) return replaced;
  return absl::PermissionDeniedError(absl::StrFormat(
      "only uid %d may change the writers of %s; give none to keep them", owner_, Quote(name_)));
}

absl::Status RequireCreator(Rule rule, const v1::Process& process, const std::string& name) {
  if (rule.writers == nullptr || Includes(*rule.writers, process)) return absl::OkStatus();
  return DeniedByRule(process, "create", name, *rule.writers, "writers");
}

absl::Status RequireOnAList(Rule rule, const v1::Process& process, std::string_view action,
                            const std::string& name) {
  if (rule.writers == nullptr || rule.readers == nullptr || Includes(*rule.writers, process) ||
      Includes(*rule.readers, process)) {
    return absl::OkStatus();
  }
  return DeniedByRule(process, action, name, *rule.readers, "readers");
}

absl::Status CheckPermissions(const v1::Permissions& permissions) {
  const int longest =
      std::max({permissions.readers().users_size(), permissions.readers().groups_size(),
                permissions.writers().users_size(), permissions.writers().groups_size()});
  if (longest <= kMaxPrincipals) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "permissions list %d users or groups; the limit is %d a list", longest, kMaxPrincipals));
}

std::string Describe(const v1::Process& process) {
  return absl::StrFormat("%s (pid %d, uid %d)", Quote(process.name()), process.pid(),
                         process.uid());
}

}  // namespace tensorbroker::daemon
