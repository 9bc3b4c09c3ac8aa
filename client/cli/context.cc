#include "client/cli/context.h"

#include <grp.h>
#include <pwd.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

absl::StatusOr<uint32_t> IdOf(const std::string& name, bool is_group) {
  if (uint32_t id = 0; absl::SimpleAtoi(name, &id)) return id;
  if (is_group) {
    if (const group* found = getgrnam(name.c_str())) return found->gr_gid;
    return absl::NotFoundError(absl::StrCat("there is no group ", Quote(name)));
  }
  if (const passwd* found = getpwnam(name.c_str())) return found->pw_uid;
  return absl::NotFoundError(
      absl::StrCat("there is no user ", Quote(name), "; a group is written with @ before it"));
}

absl::StatusOr<Principals> ResolvePrincipals(const std::vector<std::string>& entries) {
  Principals principals;
  for (const std::string& entry : entries) {
    const bool is_group = entry.starts_with('@');
    TB_ASSIGN_OR_RETURN(const uint32_t id, IdOf(entry.substr(is_group ? 1 : 0), is_group));
    (is_group ? principals.groups : principals.users).push_back(id);
  }
  return principals;
}

}  // namespace

absl::StatusOr<Permissions> PermissionFlags::Resolve() const {
  Permissions permissions;
  TB_ASSIGN_OR_RETURN(permissions.readers, ResolvePrincipals(readers));
  TB_ASSIGN_OR_RETURN(permissions.writers, ResolvePrincipals(writers));
  return permissions;
}

}  // namespace tensorbroker::cli
