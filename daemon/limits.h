// The limits in force: the config, with its defaults filled in.

#ifndef TENSORBROKER_DAEMON_LIMITS_H_
#define TENSORBROKER_DAEMON_LIMITS_H_

#include <sys/types.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <string>

namespace tensorbroker::daemon {

inline constexpr uint64_t kUnlimited = std::numeric_limits<uint64_t>::max();

struct UserLimits {
  uint64_t bytes = kUnlimited;
  uint64_t buffers = 8192;
  uint64_t clients = 512;
  uint64_t tickets = 8192;
  uint64_t names = 8192;
  // These two bound the daemon's own memory, and are not in the config.
  uint64_t holds = 131072;
  uint64_t layout_bytes = 64 << 20;
};

struct Limits {
  uint64_t bytes = kUnlimited;
  std::map<std::string, uint64_t> bytes_by_memory;
  uint64_t keep_free_bytes = 0;       // Of the machine's memory.
  uint64_t descriptors = kUnlimited;  // For objects and clients, within RLIMIT_NOFILE.
  UserLimits each_user;
  std::map<uid_t, UserLimits> users;

  const UserLimits& Of(uid_t uid) const {
    const auto found = users.find(uid);
    return found == users.end() ? each_user : found->second;
  }

  // The whole that a kind is part of is the budget, or else a discrete GPU of `gpu_size` bytes.
  uint64_t BytesOf(const std::string& memory, uint64_t gpu_size) const {
    const uint64_t whole = gpu_size != 0 ? gpu_size : bytes;
    const auto found = bytes_by_memory.find(memory);
    return found == bytes_by_memory.end() ? whole : std::min(found->second, whole);
  }
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LIMITS_H_
