// Users and groups as people write them: by name or number. Not thread-safe.

#ifndef TENSORBROKER_SHM_OS_ACCOUNTS_H_
#define TENSORBROKER_SHM_OS_ACCOUNTS_H_

#include <grp.h>
#include <pwd.h>

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "shm/text.h"

namespace tensorbroker {

inline std::optional<uid_t> FindUser(const std::string& name) {
  if (uid_t number = 0; absl::SimpleAtoi(name, &number)) return number;
  const passwd* const entry = getpwnam(name.c_str());
  return entry == nullptr ? std::nullopt : std::optional(entry->pw_uid);
}

inline std::optional<gid_t> FindGroup(const std::string& name) {
  if (gid_t number = 0; absl::SimpleAtoi(name, &number)) return number;
  const group* const entry = getgrnam(name.c_str());
  return entry == nullptr ? std::nullopt : std::optional(entry->gr_gid);
}

struct Account {
  bool is_group;
  uint32_t id;
};

// `entry` is a user, or "@" and a group.
inline absl::StatusOr<Account> FindAccount(const std::string& entry) {
  if (entry.starts_with('@')) {
    if (const std::optional<gid_t> gid = FindGroup(entry.substr(1))) return Account{true, *gid};
    return absl::NotFoundError("there is no group " + Quote(entry.substr(1)));
  }
  if (const std::optional<uid_t> uid = FindUser(entry)) return Account{false, *uid};
  return absl::NotFoundError("there is no user " + Quote(entry) +
                             "; a group is written with @ before it");
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_ACCOUNTS_H_
