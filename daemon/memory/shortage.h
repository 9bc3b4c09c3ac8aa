// Refusals for want of memory. They are marked, so that the answer can also say who has it.

#ifndef TENSORBROKER_DAEMON_MEMORY_SHORTAGE_H_
#define TENSORBROKER_DAEMON_MEMORY_SHORTAGE_H_

#include <sys/types.h>

#include <optional>
#include <string>

#include "absl/status/status.h"

namespace tensorbroker::daemon {

// Which memory has run short. What is not set means any.
struct Shortage {
  std::optional<uid_t> payer = {};
  std::string kind = {};
};

// RESOURCE_EXHAUSTED.
absl::Status ShortageError(const std::string& message, const Shortage& shortage = {});

std::optional<Shortage> ShortageOf(const absl::Status& status);

// `status` with another message, and the same mark.
absl::Status Reworded(const absl::Status& status, const std::string& message);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_SHORTAGE_H_
