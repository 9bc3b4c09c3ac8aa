// In place of metrics.cc, on a system that has no prometheus-cpp.

#include "client/cli/commands.h"

namespace tensorbroker::cli {

absl::Status Metrics(const Context& /*context*/, const MetricsFlags& /*flags*/) {
  return absl::UnimplementedError(
      "this tbctl was built without prometheus-cpp; install that, and build again");
}

}  // namespace tensorbroker::cli
