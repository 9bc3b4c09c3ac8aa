// The metrics of services.

#ifndef TENSORBROKER_CLIENT_CLI_SERVICE_METRICS_H_
#define TENSORBROKER_CLIENT_CLI_SERVICE_METRICS_H_

#include "prometheus/registry.h"
#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::cli {

// Gives how many services got no series, since they are past the limit in byte order.
int AddServiceMetrics(prometheus::Registry& registry, const v1::ListServicesResponse& list);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_SERVICE_METRICS_H_
