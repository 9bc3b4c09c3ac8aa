// What a process may do with a name or a stream.

#ifndef TENSORBROKER_DAEMON_LEDGER_RIGHTS_H_
#define TENSORBROKER_DAEMON_LEDGER_RIGHTS_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "daemon/ledger/access_rules.h"
#include "tensorbroker/v1/common.pb.h"

namespace tensorbroker::daemon {

// The owner and the lists of a name or a stream, and the operator's rule for it.
class Rights {
 public:
  // Borrows from `record`, which is that of a name, a stream or a service.
  template <typename Record>
  Rights(const Record& record, Rule rule)
      : name_(record.name()),
        owner_(record.owner()),
        permissions_(record.permissions()),
        rule_(rule) {}

  // The most that `process` may do, if anything.
  std::optional<v1::Access> Of(const v1::Process& process) const;

  // `action` is for the error: "open", "publish to".
  absl::Status Require(const v1::Process& process, v1::Access access,
                       std::string_view action) const;

  // The lists after `process` rebinds or takes over and asks for `wanted`. Asking for none keeps
  // them, so that a swap locks no reader out. Only the owner and root may change them.
  absl::StatusOr<v1::Permissions> Updated(const v1::Process& process,
                                          const v1::Permissions& wanted) const;

  // The same for a worker that joins others. The lists of one that is not the owner's are added.
  v1::Permissions Joined(const v1::Process& process, const v1::Permissions& wanted) const;

  // The same for a publisher that takes a stream over. Only the readers that it lists see its
  // frames, and the writers are for the owner to say.
  absl::StatusOr<v1::Permissions> Replaced(const v1::Process& process,
                                           const v1::Permissions& wanted) const;

 private:
  // Where the rule has writers, they take the owner's place.
  bool IsOwnedBy(const v1::Process& process) const;

  const std::string& name_;
  uid_t owner_;
  const v1::Permissions& permissions_;
  Rule rule_;
};

// Whether `process` may make a new name or stream under `rule`.
absl::Status RequireCreator(Rule rule, const v1::Process& process, const std::string& name);

// Fails where `rule` alone keeps `process` from reading, whoever the owner may be.
absl::Status RequireOnAList(Rule rule, const v1::Process& process, std::string_view action,
                            const std::string& name);

absl::Status CheckPermissions(const v1::Permissions& permissions);

// For errors and logs: `"camera" (pid 12, uid 1000)`.
std::string Describe(const v1::Process& process);

bool SamePermissions(const v1::Permissions& a, const v1::Permissions& b);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LEDGER_RIGHTS_H_
