// The public options as the messages that carry them.

#ifndef TENSORBROKER_CLIENT_SRC_CONVERT_H_
#define TENSORBROKER_CLIENT_SRC_CONVERT_H_

#include <string>
#include <string_view>
#include <vector>

#include "shm/text.h"
#include "tensorbroker/access.h"
#include "tensorbroker/v1/common.pb.h"

namespace tensorbroker::internal {

inline v1::Access ToWire(Access access) {
  return access == Access::kReadWrite ? v1::ACCESS_READ_WRITE : v1::ACCESS_READ;
}

inline v1::Permissions ToWire(const Permissions& permissions) {
  const auto fill = [](const Principals& from, v1::Principals& to) {
    to.mutable_users()->Add(from.users.begin(), from.users.end());
    to.mutable_groups()->Add(from.groups.begin(), from.groups.end());
  };
  v1::Permissions message;
  fill(permissions.readers, *message.mutable_readers());
  fill(permissions.writers, *message.mutable_writers());
  return message;
}

// For text that is only looked up. Protobuf cannot send what is not UTF-8, and escaped, it matches
// nothing.
inline std::string ToWire(std::string_view text) {
  return IsPlainText(text) ? std::string(text) : Escape(text);
}

// `request` is any with a list of the kinds of memory that the caller accepts.
template <typename Request>
void SetMemory(const std::vector<std::string>& kinds, Request& request) {
  for (const std::string& kind : kinds) request.add_memory(ToWire(kind));
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_CONVERT_H_
