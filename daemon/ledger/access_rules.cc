#include "daemon/ledger/access_rules.h"

#include <algorithm>

namespace tensorbroker::daemon {
namespace {

// The last key up to `name` is either its longest prefix, or shares a start with it in which any
// prefix must lie.
const AccessList* LongestPrefix(const AccessRules::Lists& lists, std::string_view name) {
  for (auto after = lists.upper_bound(name); after != lists.begin();
       after = lists.upper_bound(name)) {
    const auto& [prefix, list] = *std::prev(after);
    if (name.starts_with(prefix)) return &list;
    name = name.substr(0, std::ranges::mismatch(name, prefix).in1 - name.begin());
  }
  return nullptr;
}

}  // namespace

Rule AccessRules::For(std::string_view name) const {
  Rule rule{LongestPrefix(writers, name), LongestPrefix(readers, name)};
  // Anyone may then create a name, and it is that user's own.
  if (rule.writers != nullptr && rule.writers->everyone) rule.writers = nullptr;
  return rule;
}

}  // namespace tensorbroker::daemon
