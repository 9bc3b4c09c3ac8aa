// The config's rules for which memory a buffer goes in.

#ifndef TENSORBROKER_DAEMON_MEMORY_PLACEMENT_H_
#define TENSORBROKER_DAEMON_MEMORY_PLACEMENT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorbroker/layout.h"

namespace tensorbroker::daemon {

// What is not set matches any buffer.
struct PlacementRule {
  std::optional<DeviceType> device_type = {};
  std::optional<int32_t> device_index = {};
  std::optional<uint64_t> target_flags = {};
  uint64_t memory_flags = 0;
  std::vector<std::string> kinds;

  bool Matches(const BufferSpec& buffer) const {
    return device_type.value_or(buffer.device.type) == buffer.device.type &&
           device_index.value_or(buffer.device.index) == buffer.device.index &&
           target_flags.value_or(buffer.target_flags) == buffer.target_flags &&
           (buffer.memory_flags & memory_flags) == memory_flags;
  }
};

using Placement = std::vector<PlacementRule>;

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_PLACEMENT_H_
