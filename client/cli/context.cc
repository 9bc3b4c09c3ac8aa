#include "client/cli/context.h"

#include "shm/os/accounts.h"
#include "shm/status_macros.h"

namespace tensorbroker::cli {
namespace {

absl::StatusOr<Principals> ResolvePrincipals(const std::vector<std::string>& entries) {
  Principals principals;
  for (const std::string& entry : entries) {
    TB_ASSIGN_OR_RETURN(const Account account, FindAccount(entry));
    (account.is_group ? principals.groups : principals.users).push_back(account.id);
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
