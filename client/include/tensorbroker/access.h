// Who may do what with a buffer or a stream.

#ifndef TENSORBROKER_ACCESS_H_
#define TENSORBROKER_ACCESS_H_

#include <sys/types.h>

#include <vector>

#include "tensorbroker/internal/requirements.h"

namespace tensorbroker {

enum class Access { kRead, kReadWrite };

// Users and groups, at most 64 of each. A group matches a process's supplementary groups too.
struct Principals {
  std::vector<uid_t> users = {};
  std::vector<gid_t> groups = {};

  bool empty() const { return users.empty() && groups.empty(); }
};

// Who may use a name or a stream besides root and the user who created it.
struct Permissions {
  Principals readers = {};  // May open for reading, and subscribe.
  Principals writers = {};  // May also open for writing, rebind, unbind and publish.
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_ACCESS_H_
