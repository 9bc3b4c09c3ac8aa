// The operator's say, by prefix, in who may use names and streams. It overrides what programs ask.

#ifndef TENSORBROKER_DAEMON_LEDGER_ACCESS_RULES_H_
#define TENSORBROKER_DAEMON_LEDGER_ACCESS_RULES_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "tensorbroker/v1/common.pb.h"

namespace tensorbroker::daemon {

// One list of one rule.
struct AccessList {
  std::string prefix;
  bool everyone = false;
  v1::Principals principals = {};
};

// The lists that govern one name. Where one is null, the name's owner decides.
struct Rule {
  const AccessList* writers = nullptr;
  const AccessList* readers = nullptr;
};

struct AccessRules {
  using Lists = std::map<std::string, AccessList, std::less<>>;  // By prefix.

  // Each list comes from the longest prefix that has one, so a rule that gives only readers leaves
  // no gap in a wider rule's writers. The result borrows from this.
  Rule For(std::string_view name) const;

  Lists writers;
  Lists readers;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LEDGER_ACCESS_RULES_H_
