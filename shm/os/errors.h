// The kernel's errors as statuses. One that comes from a limit names the limit.

#ifndef TENSORBROKER_SHM_OS_ERRORS_H_
#define TENSORBROKER_SHM_OS_ERRORS_H_

#include <string_view>

#include "absl/status/status.h"

namespace tensorbroker {

// The error in errno, or in `number`, after `what` failed.
absl::Status SystemError(std::string_view what);
absl::Status SystemError(std::string_view what, int number);

// RESOURCE_EXHAUSTED, with the limit that this process has reached.
absl::Status OutOfDescriptors(std::string_view what);
absl::Status OutOfMappings(std::string_view what);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_ERRORS_H_
